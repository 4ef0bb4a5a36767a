"""The report of `why`."""

import time
from typing import Any

from cachefixctl.term.figures import dollars, span
from cachefixctl.term.layout import bold, columns, counted
from cachefixctl.term.text import printable, short_id

_CULPRITS = {"client": "the client", "cachefix": "cachefix", "time": "the pause", "unknown": "unknown"}


def lines(report: Any, limit: int, session: str) -> list[str]:
    misses, repairs = report["misses"], report["repairs"]
    scope = printable(f" in {session}") if session else ""
    found = [bold(_headline(misses) if misses else f"No cache miss{scope} since the daemon started.")]
    for miss in misses[:limit]:
        found += ["", *_miss(miss)]
    found += _more(misses, limit)
    found += ["", bold("Repaired" if repairs else "Nothing was repaired.")]
    for repair in repairs[:limit]:
        found += _repair(repair)
    return found + _more(repairs, limit)


def _headline(misses: Any) -> str:
    priced = [miss["dollars"] for miss in misses if miss["dollars"] is not None]
    cost = f", {'' if len(priced) == len(misses) else 'over '}{dollars(sum(priced))} at list prices"
    tokens = counted(sum(miss["tokens"] for miss in misses), "token")
    return f"{counted(len(misses), 'recent miss')}: {tokens} written again{cost if priced else ''}"


def _miss(miss: Any) -> list[str]:
    rows = [
        ("Cause", f"{miss['cause']}: {miss['detail']}"),
        ("Caused by", _CULPRITS[miss["caused_by"]]),
        ("Differs in", _place(miss) if miss["block"] else ""),
        ("Lost", f"{miss['tokens']:,} tokens, {dollars(miss['dollars'])}"),
        ("Prevention", miss["prevention"]),
    ]
    return [
        bold(_when(miss)) + printable(f"  {_who(miss)}, {miss['model']}"),
        *columns([(label, printable(text)) for label, text in rows if text], indent=2),
    ]


def _repair(repair: Any) -> list[str]:
    tokens = repair["tokens"]
    gain = f"about {tokens:,} tokens not written again" if tokens > 0 else "no gain: the cache missed anyway"
    return [
        printable(f"  {_when(repair)}  {_who(repair)}"),
        *columns([(printable(f"{repair['extension']} kept {_place(repair)}"),), (gain,)], indent=4),
    ]


def _place(event: Any) -> str:
    return f"{event['block']}: “{event['excerpt']}”" if event["excerpt"] else str(event["block"])


def _when(event: Any) -> str:
    return (
        f"{time.strftime('%H:%M:%S', time.localtime(event['time']))}, {span(time.time() - event['time'])} ago"
    )


def _who(event: Any) -> str:
    session = f"session {short_id(event['session_id'])}, " if event["session_id"] else ""
    return f"{session}conversation {event['conversation']}"


def _more(events: Any, limit: int) -> list[str]:
    return ["", f"  and {len(events) - limit} earlier; see --limit"] if len(events) > limit else []
