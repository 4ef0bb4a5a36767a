"""How the model is told of a change that a repair keeps out of the prefix."""

from itertools import groupby
from typing import Literal, NamedTuple

from cachefixd.drift.lines import Line, Zone
from cachefixd.drift.types import TextDrift, Unrepairable
from cachefixd.edits import reasons
from cachefixd.prompt import reminders
from cachefixd.prompt.parts import Block, text_block

# A removed line is still in the prefix, so its start is enough to name it.
QUOTED_CHARACTERS = 120


class PendingNote(NamedTuple):
    role: Literal["user", "system"]
    block: Block
    beta: str = ""


def tell(drift: TextDrift, *, system_messages: bool) -> list[PendingNote]:
    """Instructions keep the system's authority. Facts and third parties' text go beside the user's."""

    def instructs(line: Line) -> bool:
        return line.role == "system" and line.zone is Zone.OTHER

    pending = []
    if text := _describe(
        drift,
        [line for line in drift.removed if not instructs(line)],
        [line for line in drift.added if not instructs(line)],
    ):
        pending.append(PendingNote("user", text_block(reminders.wrap(text))))
    if text := _describe(drift, list(filter(instructs, drift.removed)), list(filter(instructs, drift.added))):
        if not system_messages:
            raise Unrepairable(drift.slot, reasons.NO_SYSTEM_MESSAGES, drift.excerpt)
        pending.append(PendingNote("system", text_block(text)))
    return pending


def _describe(drift: TextDrift, removed: list[Line], added: list[Line]) -> str:
    if not removed and not added:
        return ""
    text = [f"Update to {drift.subject}. It supersedes the earlier text; the rest still holds."]
    for verb, lines in (("Removed", removed), ("Added", added)):
        for place, group in groupby(lines, _place):
            text.append(f"\n{verb} under {place}:" if place else f"\n{verb}:")
            text += (_shorten(line.text) if lines is removed else line.text for line in group)
    return "\n".join(text)


def _place(line: Line) -> str:
    return ", ".join(f'"{_shorten(each.strip("#: "))}"' for each in (line.section, line.label) if each)


def _shorten(text: str) -> str:
    return text if len(text) <= QUOTED_CHARACTERS else f"{text[:QUOTED_CHARACTERS]}…"
