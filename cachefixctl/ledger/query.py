"""Answering one question: bring the index up to date, select, and pick the view."""

import os
from datetime import date
from typing import Any

from msgspec.structs import replace

from cachefixctl.ledger.views import before_after, misses, overview, periods, sessions
from cachefixctl.term.layout import counted, styled
from cachefixctl.term.report import Report
from cachefixctl.term.text import printable
from cachefixctl.transcripts import folders, history
from cachefixctl.transcripts.selection import Filters, Selection
from cachefixd.api.prices import Prices
from cachefixd.base import paths

JSON_FORMAT = 1
LIST_PRICES = "Dollars are API list prices. On a subscription they stand for quota."

_PLAIN_VIEWS = {
    "daily": periods.daily,
    "monthly": periods.monthly,
    "blocks": periods.blocks,
    "breaks": misses.breaks,
    "gaps": misses.gaps,
    "rewrites": misses.rewrites,
    "first-call": sessions.first_call,
}


class Query(Filters, kw_only=True):
    view: str | None
    cap: int
    split: date | None
    daily: bool
    prompts: bool
    everything: bool
    use_index: bool


class Ledger:
    def __init__(self, question: Query) -> None:
        if question.split:
            since, until = before_after.window(question.split, question)
            question = replace(question, since=since, until=until)
        self.question = question
        self.folder = paths.claude_dir()
        self.figures = history.load(folders.config_folders(), keep=question.use_index)
        self.selection = Selection(self.figures.threads, question, _prices())

    def report(self) -> Report:
        question, selection = self.question, self.selection
        if question.split:
            return before_after.before_after(selection, question.split, question.cap, question.daily)
        if question.view == "sessions":
            return sessions.sessions(selection, self.folder / "projects" if question.prompts else None)
        if question.view:
            return _PLAIN_VIEWS[question.view](selection)
        return overview.overview(selection, question.cap, question.everything)

    def lines(self) -> list[str]:
        if not self.selection.threads:
            return self.notes()
        return [
            *self.report().lines(self.question.everything),
            *self.notes(),
            styled(LIST_PRICES, "dim"),
        ]

    def data(self) -> dict[str, Any]:
        return {
            "format": JSON_FORMAT,
            "view": self.question.view or "overview",
            "totals": {**self.selection.total.figures(), "sessions": len(self.selection.sessions)},
            **self.report().data(),
            "unpriced_models": self.selection.unpriced_models(),
            "skipped_lines": self.figures.skipped_lines,
            "unreadable": self.figures.unreadable,
        }

    def notes(self) -> list[str]:
        """What the figures leave out."""
        figures, selection, notes = self.figures, self.selection, []
        if not figures.threads:
            notes.append(
                f"No Claude Code transcripts with calls in {self.folder / 'projects'}. "
                "Run Claude Code first, or set CLAUDE_CONFIG_DIR to the folder that it uses."
            )
        elif not selection.threads:
            first, last = Selection(
                figures.threads, Filters(zone=self.question.zone), selection.prices
            ).period() or ("", "")
            notes.append(
                f"No calls match. The transcripts run from {first} to {last}; widen the dates or filters."
            )
        notes += figures.faults
        if selection.prices.fault:
            notes.append(f"Prices are missing ({selection.prices.fault}). Reinstall cachefix.")
        if unpriced := selection.unpriced_models():
            notes.append(
                f"No price for {', '.join(unpriced)}: the tokens are counted, but not the dollars. "
                f'Add [prices."{unpriced[0]}"] to {paths.config_file()}.'
            )
        if figures.skipped_lines:
            notes.append(f"Skipped {counted(figures.skipped_lines, 'damaged or unfinished line')}.")
        if figures.unreadable:
            notes.append(
                f"Could not read {counted(len(figures.unreadable), 'path')}, "
                f"such as {figures.unreadable[0]}. Check the permissions."
            )
        return [printable(note) for note in notes]


def _prices() -> Prices:
    if not os.path.lexists(paths.config_file()):
        return Prices()
    # Checking the settings imports every extension, which is a good part of a repeated run.
    from cachefixd.settings.load import load

    return Prices(load().prices)
