"""Stopping a session whose budget is reached, and skipping the count while no limit can be near."""

import os
import time

from cachefixctl.hooks import budget_line, files
from cachefixctl.hooks.budget import payer, quota, rows
from cachefixctl.hooks.budget.cursor import Cursor
from cachefixctl.hooks.event import Event
from cachefixctl.hooks.fastjson import dig, number, string

# Within a turn, calls go uncounted for at most this long, and up to this share of what is left. The share
# is small because parallel sessions each take one.
UNCOUNTED_SECONDS = 60
UNCOUNTED_SHARE = 0.1
NEW_TURN_DOLLARS = 1  # a generous guess at what one tool result and one reply add to a call
# The client writes its transcript about a tenth of a second late.
LAG_SECONDS = 0.5
LAG_POLL_SECONDS = 0.02
# Only PostToolBatch can stop a loop of tools that fail. This is the oldest client known to send it.
BATCH_EVENT_VERSION = (2, 1, 223)
# Dollars for a token, no less than any model costs at standard speed.
_CEILINGS = {
    "input_tokens": 15e-6,
    "cache_creation_input_tokens": 30e-6,
    "cache_read_input_tokens": 1.5e-6,
    "output_tokens": 75e-6,
}


def run(event: Event) -> None:
    if not files.is_plain_name(event.session) or payer.goes_through_daemon(event.options):
        return
    if event.name == "PostToolUse" and _batch_event_follows(event):
        return
    in_turn = event.name not in ("UserPromptSubmit", "Stop")
    check = _check_dollars if payer.is_billed(event.transcript) else _check_quota
    refusal = check(event, Cursor(event.session), time.time(), in_turn)
    if refusal and event.name == "UserPromptSubmit":
        event.block_reason = f"cachefix: {refusal}"
    elif refusal and in_turn:
        event.stop_reason = f"cachefix: {refusal}"
        # Only the terminal shows the reason for a stop.
        if os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") != "cli":
            event.for_user.append(event.stop_reason)


def _check_dollars(event: Event, cursor: Cursor, now: float, in_turn: bool) -> str:
    if in_turn and not event.options.limits_dollars:
        return ""
    if in_turn and _may_be_near_limit(event, cursor, now):
        _wait_for_latest_call(event, cursor)
    elif in_turn and 0 <= now - cursor.counted_at < UNCOUNTED_SECONDS:
        return ""
    from cachefixctl.hooks.budget.count import count_dollars

    return count_dollars(event, cursor, now)


def _check_quota(event: Event, cursor: Cursor, now: float, in_turn: bool) -> str:
    reading = quota.read(event.session) if event.options.limits_quota else {}
    if in_turn:
        is_due = bool(reading) and quota.may_reach_limit(reading, event.options)
    else:
        # So that these calls are not counted if the session goes on with a key.
        cursor.save(rows.session_files(event.transcript), billed=False)
        is_due = bool(reading) or cursor.billed  # the status line must stop showing a key's budget
    if not is_due:
        return ""
    from cachefixctl.hooks.budget.count import count_quota

    return count_quota(event, reading, now)


def _batch_event_follows(event: Event) -> bool:
    call = event.last_call()
    return call is not None and call.client_version >= BATCH_EVENT_VERSION


def _may_be_near_limit(event: Event, cursor: Cursor, now: float) -> bool:
    left = min((each["limit"] - each["used"] for each in budget_line.current(event.session, now)), default=0)
    uncounted = {
        rows.call_id(row): dig(row, "message", "usage")
        for path, size in rows.session_files(event.transcript).items()
        if (start := cursor.start_in(path, size)) < size
        for _, row in rows.calls_from(path, start)
    }
    ceiling = sum(number(use, key) * rate for use in uncounted.values() for key, rate in _CEILINGS.items())
    # The latest call may not be in the transcript yet, and may have missed the cache.
    call = event.last_call()
    unwritten = (call.context if call else 0) * _CEILINGS["input_tokens"] + NEW_TURN_DOLLARS
    return bool(ceiling >= (left - unwritten) * UNCOUNTED_SHARE)


def _wait_for_latest_call(event: Event, cursor: Cursor) -> None:
    """Until the transcript names the tool use that this event is about."""
    batch = event.fields.get("tool_calls")
    tool_use = string(batch[-1] if batch and isinstance(batch, list) else event.fields, "tool_use_id")
    agent = f"/agent-{string(event.fields, 'agent_id')}.jsonl"
    deadline = time.monotonic() + LAG_SECONDS
    while tool_use and time.monotonic() < deadline:
        for path, size in rows.session_files(event.transcript).items():
            is_own = path.endswith(agent) if event.in_subagent else path == event.transcript
            if is_own and rows.ends_with_mention(path, cursor.start_in(path, size), tool_use.encode()):
                return
        time.sleep(LAG_POLL_SECONDS)
