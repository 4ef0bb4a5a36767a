"""Sessions, and how each one began."""

from bisect import bisect_left
from collections import defaultdict
from pathlib import Path

from cachefixctl.term.figures import span
from cachefixctl.term.figures import tokens as compact
from cachefixctl.term.layout import counted
from cachefixctl.term.report import (
    CALLS,
    PROJECT,
    SESSION,
    USD,
    Column,
    Report,
    Row,
    Table,
    minute,
    whole,
    words,
)
from cachefixctl.transcripts.misses import HOUR
from cachefixctl.transcripts.prompts import opening_prompt
from cachefixctl.transcripts.selection import Selection, buckets, contexts, median
from cachefixctl.transcripts.threads import Thread

START = Column("start", "Started", minute)


def session_rows(selection: Selection) -> list[Row]:
    bills = selection.bills(lambda thread, item: thread.session)
    rows = []
    for name, threads in selection.sessions.items():
        times = [at for bucket in buckets(threads) for at in bucket.times]
        sizes = contexts(thread for thread in threads if not thread.agent)
        opening = threads[0].first_call
        rows.append(
            {
                "session": name,
                "project": threads[0].project,
                "start": selection.moment(min(times)),
                "end": selection.moment(max(times)),
                **bills[name].figures(),
                "first_write": opening.cache_write if opening else None,
                "first_read": opening.cache_read if opening else None,
                "median_context": median(sizes),
                "peak_context": max(sizes, default=None),
                "models": sorted({bucket.model for bucket in buckets(threads)}),
            }
        )
    return rows


def sessions(selection: Selection, prompts_in: Path | None = None) -> Report:
    """With `prompts_in`, the opening prompts are read from the transcripts that are still there."""
    rows = session_rows(selection)
    columns = [
        START,
        SESSION,
        PROJECT,
        CALLS,
        Column("median_context", "Context"),
        Column("breaks", "Breaks", whole),
        USD,
    ]
    total = selection.total.figures()
    keys = ["session", "project", "start", "end", *total]
    keys += ["first_write", "first_read", "median_context", "peak_context", "models"]
    if prompts_in:
        keys.append("prompt")
        columns.append(Column("prompt", "Opening prompt", words))
        for row in rows:
            row["prompt"] = opening_prompt(prompts_in / selection.sessions[row["session"]][0].path)
    footer = {"start": "Total", **total}
    return Report([Table("sessions", "Sessions, latest last", columns, rows, slice(-30, None), footer, keys)])


def first_call(selection: Selection) -> Report:
    """A session can read its first prompt from the cache of another in the same project."""
    neighbours: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for thread in selection.everything:
        neighbours[thread.project] += [(at, thread.session) for each in thread.buckets for at in each.times]
    for calls in neighbours.values():
        calls.sort()
    openings = sorted(
        ((thread, thread.first_call) for thread in selection.main if thread.first_call),
        key=lambda each: each[1].at,
    )
    rows: list[Row] = []
    for thread, opening in openings:
        idle = _since_another_session(neighbours[thread.project], thread, opening.at)
        rows.append(
            {
                "start": selection.moment(opening.at),
                "session": thread.session,
                "project": thread.project,
                "version": opening.version,
                "entrypoint": opening.entrypoint,
                "idle_seconds": idle,
                "warm": idle is not None and idle < HOUR,
                "cache_read": opening.cache_read,
                "cache_write": opening.cache_write,
                "attached_tokens": opening.attached_tokens,
            }
        )
    groups = [
        _start_group("warm", [row for row in rows if row["warm"]]),
        _start_group("cold", [row for row in rows if not row["warm"]]),
    ]
    headline = [
        f"{counted(group['starts'], group['kind'] + ' start')}: median {compact(group['median_read'])} read, "
        f"{compact(group['median_write'])} written; {group['nothing_read']:,} read nothing."
        for group in groups
        if group["starts"]
    ]
    headline.append("A start is warm within an hour of another session's call in the same project.")
    columns = [
        START,
        PROJECT,
        Column("version", "Client", words),
        Column("entrypoint", "Via", words),
        Column("idle_seconds", "Idle", span),
        Column("cache_read", "Read"),
        Column("cache_write", "Written"),
        Column("attached_tokens", "Attached"),
    ]
    keys = ["start", "session", "project", "version", "entrypoint", "idle_seconds", "warm"]
    keys += ["cache_read", "cache_write", "attached_tokens"]
    table = Table("starts", "First calls, latest last", columns, rows, slice(-45, None), keys=keys)
    return Report([table], headline, {"summary": groups})


def _since_another_session(calls: list[tuple[float, str]], thread: Thread, at: float) -> int | None:
    earlier = (calls[place] for place in range(bisect_left(calls, (at, "")) - 1, -1, -1))
    return next((round(at - then) for then, session in earlier if session != thread.session), None)


def _start_group(kind: str, rows: list[Row]) -> Row:
    return {
        "kind": kind,
        "starts": len(rows),
        "median_read": median(row["cache_read"] for row in rows),
        "median_write": median(row["cache_write"] for row in rows),
        "nothing_read": sum(not row["cache_read"] for row in rows),
    }
