"""The expiry notice: the user, never the model, hears what it costs to return to a cold conversation."""

from __future__ import annotations

import os
import time

from cachefixctl.hooks import fastjson, state, transcript

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachefixctl.hooks.event import Event

LARGE_TOKENS = 100_000  # below this a rebuild costs cents, and every coffee break would bring a notice


def on_resume(event: Event) -> None:
    if event.source == "resume":
        _notice(event, "expired_resume")


def on_prompt(event: Event) -> None:
    if not event.in_subagent:
        _notice(event, "expired_prompt")


def _notice(event: Event, phrase: str) -> None:
    """A current client supplies its own verdict and figures on resume; otherwise the transcript decides."""
    call = transcript.last_call(event.transcript)
    context = int(fastjson.number(event.fields, "context_tokens")) or (call.context if call else 0)
    if context < min(LARGE_TOKENS, event.options.context_limit):
        return
    called_at = fastjson.epoch(call.timestamp) if call else 0
    idle = fastjson.number(event.fields, "seconds_since_last_response") or (
        called_at and time.time() - called_at
    )
    tier = transcript.cache_tier(event.transcript)
    if not event.fields.get("prompt_cache_likely_expired", idle > transcript.TTL_SECONDS[tier]):
        return
    pause = call.timestamp if call else ""
    if pause and event.source != "resume" and state.read(event.session)["expiry_told"] == pause:
        return

    from cachefixctl.hooks import costs
    from cachefixctl.term.figures import span

    price = fastjson.number(event.fields, "estimated_cache_write_usd") or None
    if price is None and call and (rates := costs.rates(event, call)):
        price = context * (rates.cache_write_1h if tier == "1h" else rates.cache_write_5m) / 1e6
    event.for_user.append(event.say(phrase, idle=span(idle), rebuild=costs.describe(event, context, price)))
    if event.hands_off:
        event.for_user.append(_handoff_news(event))
    if _will_be_shown(event):
        with state.Editing(event.session) as record:
            record["expiry_told"] = pause


def _will_be_shown(event: Event) -> bool:
    """On resume, only a current client in a terminal is sure to show it. Others hear at the next prompt."""
    in_terminal = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") == "cli"
    return event.source != "resume" or (in_terminal and "prompt_cache_likely_expired" in event.fields)


def _handoff_news(event: Event) -> str:
    from cachefixctl.hooks import shelf, window_id
    from cachefixctl.term.figures import span

    for handoff in shelf.newest_first(event.project):
        if handoff.obstacle(window_id.current(), clearing=True, hours=event.options.handoff_hours) is None:
            return event.say("handoff_waiting", path=handoff.path, age=span(handoff.age))
    return event.say("no_handoff")
