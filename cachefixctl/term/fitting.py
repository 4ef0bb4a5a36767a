"""A report as lines of text that fit the terminal, or 80 columns in a pipe."""

import re
import sys
from collections import Counter
from pathlib import Path

from cachefixctl.term.layout import cell_width, width
from cachefixctl.term.report import Column, Report, Row, Table, words

PIPE_WIDTH = 80
COLUMN_GAP = 2
FEWEST_COLUMNS = 3
# Dates and times are this wide, and are never shortened.
NARROWEST = 16
# These are shortened first and furthest.
FLEXIBLE = {"project": 10, "prompt": 16}
# The end of a path or of a prefixed name is what tells it apart.
KEEP_THE_END = ("project", "name")


def fitted_lines(report: Report, everything: bool) -> list[str]:
    tables = [_fitted(table, everything) for table in report.tables if table.columns]
    return report._replace(tables=tables).lines(everything)


def project_label(row: Row) -> str:
    """The project's folder, or the client's name for it where the folder is unknown."""
    folder, home = row.get("folder"), f"{Path.home()}/"
    if not folder:
        return words(row["project"].lstrip("-"))
    return words(f"~/{folder.removeprefix(home)}" if folder.startswith(home) else folder)


def _fitted(table: Table, everything: bool) -> Table:
    """The same table with its cells already written out, and its longest texts shortened."""
    places = range(len(table.rows))
    shown = places if everything else places[table.shown]
    rows = [table.rows[place] for place in shown] + ([table.footer] if table.footer else [])
    cells = [{column.heading: _cell(column, row) for column in table.columns} for row in rows]
    sizes = {
        column: max([len(column.heading), *(cell_width(row[column.heading]) for row in cells)])
        for column in table.columns
    }
    room = PIPE_WIDTH if width() == sys.maxsize else width()
    least = {
        column: min(size, FLEXIBLE.get(column.key, NARROWEST)) if column.is_text else size
        for column, size in sizes.items()
    }
    # A narrow terminal loses columns, because a number that is folded over two lines reads as another one.
    while _total(least) > room and len(least) > FEWEST_COLUMNS:
        dropped = list(least)[-2]
        del least[dropped], sizes[dropped]
    for _ in range(_total(sizes) - max(room, _total(least))):
        sizes[max(sizes, key=lambda column: sizes[column] - least[column])] -= 1
    for column, size in sizes.items():
        labels = _labels({row[column.heading] for row in cells}, size, column.key in KEEP_THE_END)
        for row in cells:
            row[column.heading] = labels[row[column.heading]]
    written = dict(zip(shown, cells, strict=False))
    return table._replace(
        columns=[
            Column(column.heading, column.heading, words if column.is_text else str) for column in sizes
        ],
        rows=[written.get(place, {}) for place in places],
        footer=cells[-1] if table.footer else None,
    )


def _total(sizes: dict[Column, int]) -> int:
    return sum(sizes.values()) + COLUMN_GAP * (len(sizes) - 1)


def _cell(column: Column, row: Row) -> str:
    return project_label(row) if column.key == "project" and "project" in row else column.cell(row)


def _labels(texts: set[str], size: int, keep_end: bool) -> dict[str, str]:
    """Each text's shortened form. Paths whose ends would read alike keep their starts too."""
    labels = {text: _shortened(text, size, keep_end) for text in texts}
    uses = Counter(labels.values())
    for text, label in labels.items():
        if keep_end and uses[label] > 1 and label != text:
            start = _shortened(text, size // 2, keep_end=False).removesuffix("…")
            labels[text] = start + _shortened(text, size - cell_width(start), keep_end=True)
    return labels


def _shortened(text: str, size: int, keep_end: bool) -> str:
    if cell_width(text) <= size:
        return text
    text = text[-size:] if keep_end else text[:size]
    while cell_width(text) >= size:
        text = text[1:] if keep_end else text[:-1]
    if not keep_end:
        return f"{text}…"
    separator = re.search(r"[/\\]", text)
    return f"…{text[separator.start() if separator else 0 :]}"
