"""Spending by day, by month and by five-hour window."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from functools import cache
from typing import TypeVar

from cachefixctl.term.figures import dollars
from cachefixctl.term.report import COUNTERS, USD, Column, Report, Row, Table, minute, words
from cachefixctl.transcripts.misses import HOUR
from cachefixctl.transcripts.selection import Selection, buckets
from cachefixctl.transcripts.threads import QUARTER_HOUR, CallBucket, Thread, Transition

Period = TypeVar("Period", date, str, float)

WINDOW = 5 * HOUR
# Too early in a window, a rate says little about the rest of it.
SHORTEST_PROJECTION = 600


def daily(selection: Selection) -> Report:
    rows = [{"date": day.isoformat(), **row} for day, row in _grouped(selection, selection.day)]
    return Report([_table(selection, "daily", "By day", Column("date", "Date", words), rows)])


def monthly(selection: Selection) -> Report:
    months = _grouped(selection, lambda at: selection.day(at).isoformat()[:7])
    rows = [{"month": month, **row} for month, row in months]
    return Report([_table(selection, "monthly", "By month", Column("month", "Month", words), rows)])


def blocks(selection: Selection) -> Report:
    """A window opens on the hour of the first call after the last one closed, in whichever project."""
    starts: list[float] = []
    for at in sorted(bucket.at for bucket in buckets(selection.everything)):
        if not starts or at >= starts[-1] + WINDOW:
            starts.append(at // HOUR * HOUR)
    now, rows, headline = time.time(), [], []
    for start, row in _grouped(selection, lambda at: starts[bisect_right(starts, at) - 1]):
        end = selection.moment(start + WINDOW)
        active = start <= now < start + WINDOW
        rows.append({"start": selection.moment(start), "end": end, "active": active, **row})
        if active:
            headline.append(f"The open window has used {dollars(row['usd'])} and closes at {end[11:16]}.")
            if row["usd"] and now - start > SHORTEST_PROJECTION:
                headline.append(
                    f"At its pace so far it will reach {dollars(row['usd'] * WINDOW / (now - start))}."
                )
    table = _table(
        selection, "blocks", "By five-hour window", Column("start", "Opened", minute), rows, "end", "active"
    )
    return Report([table._replace(shown=slice(-30, None))], headline)


def _grouped(selection: Selection, period: Callable[[float], Period]) -> Sequence[tuple[Period, Row]]:
    """In order of time."""
    period_of_quarter = cache(lambda quarter: period(quarter * QUARTER_HOUR))
    models: dict[Period, set[str]] = defaultdict(set)

    def place(thread: Thread, item: CallBucket | Transition) -> Period:
        key: Period = period_of_quarter(item.at // QUARTER_HOUR)
        models[key].add(item.model)
        return key

    bills = selection.bills(place)
    return [(key, {**bills[key].figures(), "models": sorted(models[key])}) for key in sorted(bills)]


def _table(
    selection: Selection, name: str, title: str, first: Column, rows: list[Row], *further: str
) -> Table:
    columns = [first, *COUNTERS, Column("rebuilds_usd", "Rebuilds", dollars), USD]
    total = selection.total.figures()
    keys = [first.key, *further, *total, "models"]
    return Table(name, title, columns, rows, footer={first.key: "Total", **total}, keys=keys)
