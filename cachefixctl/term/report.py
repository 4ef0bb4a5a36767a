"""A view's result, and how it is written as text and as CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cachefixctl.term.figures import dollars
from cachefixctl.term.figures import tokens as compact
from cachefixctl.term.layout import bold, columns, styled, width, wrapped
from cachefixctl.term.text import printable, short_id

Row = dict[str, Any]


def words(value: object) -> str:
    return printable(", ".join(value) if isinstance(value, list) else str(value))


def whole(value: float) -> str:
    return f"{value:,.0f}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def minute(moment: str) -> str:
    return f"{moment[:10]} {moment[11:16]}".rstrip()


def project_name(folder: str) -> str:
    """The end of the path is what tells projects apart."""
    name = printable(folder.lstrip("-"))
    return name if len(name) <= 28 else f"…{name[-27:]}"


class Column(NamedTuple):
    key: str
    heading: str
    show: Callable[[Any], str] = compact

    @property
    def is_text(self) -> bool:
        return self.show in (words, minute, short_id, project_name)

    def cell(self, row: Row) -> str:
        if self.key not in row:
            return ""
        if row[self.key] is None and self.show is not dollars:
            return "–"
        partly_priced = self.key == "usd" and row["usd"] is not None and row.get("unpriced_tokens")
        return self.show(row[self.key]) + "+" * bool(partly_priced)


USD = Column("usd", "Cost", dollars)
CALLS = Column("calls", "Calls", whole)
SESSION = Column("session", "Session", short_id)
PROJECT = Column("project", "Project", project_name)
COUNTERS = (
    CALLS,
    Column("input", "Input"),
    Column("output", "Output"),
    Column("cache_write", "Written"),
    Column("cache_read", "Read"),
)


class Table(NamedTuple):
    """JSON and CSV get every key of every row. Text gets `columns`, and the rows in `shown`."""

    name: str
    title: str
    columns: Sequence[Column]
    rows: list[Row]
    shown: slice = slice(None)
    footer: Row | None = None
    keys: Sequence[str] = ()  # for a table that can be empty, so that its CSV header stays the same

    def lines(self, everything: bool) -> Iterator[str]:
        rows = self.rows if everything else self.rows[self.shown]
        cells = [
            [column.cell(row) for column in self.columns] for row in (*rows, *filter(None, [self.footer]))
        ]
        right = [place for place, column in enumerate(self.columns) if not column.is_text]
        headings = [styled(column.heading, "dim") for column in self.columns]
        yield from map(bold, wrapped(self.title, width()) or [""])
        yield from columns([headings, *cells], right=right)
        if len(rows) < len(self.rows):
            yield f"Showing {len(rows)} of {len(self.rows):,}; add --all for the rest."

    def csv(self) -> str:
        keys = list(self.rows[0]) if self.rows else self.keys
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [keys, *([_csv_safe(row[key]) for key in keys] for row in self.rows)]
        )
        return text.getvalue()


class Report(NamedTuple):
    tables: Sequence[Table]  # CSV is the first of them
    headline: Sequence[str] = ()
    facts: Mapping[str, Any] = {}  # for JSON alone

    def lines(self, everything: bool) -> list[str]:
        blocks = [
            self.headline,
            *(list(table.lines(everything)) for table in self.tables if table.rows and table.columns),
        ]
        return [line for block in blocks if block for line in (*block, "")]

    def data(self) -> dict[str, Any]:
        return {**self.facts, **{table.name: table.rows for table in self.tables}}


def _csv_safe(value: object) -> object:
    """A spreadsheet would run text that begins like a formula, so such text gets an apostrophe."""
    if not isinstance(value, str | list):
        return value
    text = words(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
