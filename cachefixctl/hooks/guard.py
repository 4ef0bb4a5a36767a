"""The guard: past a limit, the model is told what its context costs and to wrap up."""

from __future__ import annotations

import time

from cachefixctl.hooks import state, transcript

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachefixctl.hooks.event import Event
    from cachefixctl.hooks.transcript import Call

REPEAT_TOKENS = 50_000


def on_prompt(event: Event) -> None:
    if event.in_subagent:
        return
    from cachefixctl.hooks import window_id

    call = transcript.last_call(event.transcript)
    context = call.context if call else 0
    above = context > event.options.context_limit
    if call and above:
        _warn(event, call, "prompt")
    with state.Editing(event.session) as record:
        record |= window_id.whereabouts(event.project, event.transcript)
        record["peak"] = max(record["peak"], context)
        record["turns_above_limit"] += above
        if not above:
            record["warned_at_tokens"] = 0


def on_tool(event: Event) -> None:
    # A subagent's event names the main transcript, whose size is not its concern.
    call = None if event.in_subagent else transcript.last_call(event.transcript)
    if call is None:
        return
    if call.context <= event.options.context_limit:
        if state.read(event.session)["warned_at_tokens"]:
            with state.Editing(event.session) as record:
                record["warned_at_tokens"] = 0
        return
    due = True  # so that broken state does not silence the warning
    try:
        due = _take_turn_to_warn(event, call.context)
    finally:
        if due:
            _warn(event, call, "midturn")


def _take_turn_to_warn(event: Event, context: int) -> bool:
    """Under the lock, since parallel tool calls run their hooks at once."""
    hard = event.options.context_hard_limit
    with state.Editing(event.session) as record:
        last = record["warned_at_tokens"]
        if last and abs(context - last) < REPEAT_TOKENS and not last < hard <= context:
            return False
        record["warned_at_tokens"] = context
        record["peak"] = max(record["peak"], context)
        if context >= hard:
            record["halted_ns"] = time.time_ns()
    return True


def _warn(event: Event, call: Call, moment: str) -> None:
    from cachefixctl.hooks import costs
    from cachefixctl.term.figures import tokens

    options = event.options
    hard = call.context >= options.context_hard_limit
    limit = options.context_hard_limit if hard else options.context_limit
    rates = costs.rates(event, call)

    def amount(count: int) -> str:
        return costs.describe(event, count, count * rates.cache_read / 1e6 if rates else None)

    sentences = [event.say("over_limit", limit=tokens(limit), now=amount(call.context))]
    first = transcript.first_call(event.transcript)
    if first and first.context < call.context:
        ratio = call.context / first.context
        sentences.append(event.say("against_fresh", ratio=ratio, fresh=amount(first.context)))
    else:
        sentences.append(event.say("against_unknown"))
    sentences.append(event.say(f"{moment}_{'hard' if hard else 'soft'}"))
    if hard and event.can_hand_off:
        sentences.append(event.say("write_handoff", path=event.handoff_path))
    sentences.append(event.say("ask_for_clear"))
    event.for_model.append(" ".join(sentences))
