"""What a change would cost the sessions that are open now. Claude Code reloads its settings as it runs."""

from pathlib import Path
from typing import NamedTuple

from cachefixctl.claude_code import sessions
from cachefixctl.term.figures import dollars
from cachefixctl.term.layout import counted
from cachefixctl.transcripts.money import rates_of
from cachefixctl.transcripts.selection import Selection, buckets
from cachefixd.api.prices import MILLION


class OpenSession(NamedTuple):
    context: int
    miss_usd: float


def open_sessions(selection: Selection, project: Path | None) -> list[OpenSession]:
    """One that has made no call has nothing to lose."""
    found = []
    for session in sessions.running():
        threads = [
            thread
            for thread in selection.everything
            if thread.session == session
            and not thread.agent
            and (not project or Path(thread.folder).is_relative_to(project))
        ]
        if calls := [bucket for bucket in buckets(threads) if bucket.contexts]:
            last = max(calls, key=lambda bucket: bucket.at)
            context, rates = last.contexts[-1], rates_of(selection.prices, last)
            premium = rates.paid_write_rate(last) - rates.cache_read if rates else 0
            found.append(OpenSession(context, context * premium / MILLION))
    return found


def warning(found: list[OpenSession], above: int | None) -> str | None:
    """None if no open session has a context larger than `above`."""
    hit = [each for each in found if above is not None and each.context > above]
    if not hit:
        return None
    return (
        f"{counted(len(hit), 'open session')} may miss the cache and lose earlier thinking, once,"
        f" for up to {dollars(sum(each.miss_usd for each in hit))}."
    )
