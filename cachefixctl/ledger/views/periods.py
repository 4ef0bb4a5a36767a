"""Spending by day, week and month."""

from collections.abc import Callable
from datetime import date, timedelta
from functools import cache

from cachefixctl.ledger.views.spending import FIGURE_KEYS, SPENDING, Grouping
from cachefixctl.term.report import Column, words
from cachefixctl.transcripts.selection import Selection

# Every time zone's midnight falls on a quarter of an hour, so the calls of one quarter share a day.
QUARTER_HOUR = 900


def daily(selection: Selection) -> Grouping:
    return _by_period(selection, "daily", "By day", Column("date", "Date", words), date.isoformat)


def weekly(selection: Selection) -> Grouping:
    def monday(day: date) -> str:
        return (day - timedelta(day.weekday())).isoformat()

    return _by_period(selection, "weekly", "By week from Monday", Column("week", "Week of", words), monday)


def monthly(selection: Selection) -> Grouping:
    month = Column("month", "Month", words)
    return _by_period(selection, "monthly", "By month", month, lambda day: day.isoformat()[:7])


def _by_period(
    selection: Selection, name: str, title: str, first: Column, period_of: Callable[[date], str]
) -> Grouping:
    period_of_quarter = cache(lambda quarter: period_of(selection.day(quarter * QUARTER_HOUR)))
    return Grouping(
        name,
        title,
        group_of=lambda thread, item: period_of_quarter(item.at // QUARTER_HOUR),
        describe=lambda period: {first.key: period},
        time_of=lambda period: period,
        keys=[first.key, *FIGURE_KEYS, "models"],
        columns=[first, *SPENDING],
    )
