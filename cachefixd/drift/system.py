"""How the client changed its system prompt."""

from cachefixd.drift import lines
from cachefixd.drift.lines import Line, Paragraph, Zone
from cachefixd.drift.types import Drift, Identity, Reworded, Unrepairable
from cachefixd.edits import reasons
from cachefixd.prompt.head import HeadItem
from cachefixd.prompt.request import SYSTEM

IDENTITY_CHARACTERS = 200


def compare_system(old: tuple[HeadItem, ...], new: tuple[HeadItem, ...]) -> list[Drift]:
    before, after = ([item.text for item in items] for items in (old, new))
    drifts: list[Drift] = []
    if _opens_with_identity(before) and _opens_with_identity(after):
        was, now = (lines.paragraphs(texts.pop(0), SYSTEM, "system", Zone.FACTS) for texts in (before, after))
        if was != now:
            drifts.append(Identity(SYSTEM, "the system prompt's first line", was[0], now[0]))
    if before == after and drifts:
        return drifts
    was, now = _paragraphs(before), _paragraphs(after)
    removed, added, _ = lines.compare(was, now)
    drift = Reworded(SYSTEM, "the system prompt", removed, added)
    if gone := lines.withdrawn(removed, now):
        raise Unrepairable(SYSTEM, gone[0].withdrawal, gone[0].text)
    # As in an older client's request for a summary: the same messages, put to another use.
    if 2 * _size([removed]) > _size(was) and len(removed) > 1:
        raise Unrepairable(SYSTEM, reasons.REPLACED, drift.excerpt)
    if not _tellable(*map(_instructions, (was, now, [removed], [added]))):
        raise Unrepairable(SYSTEM, reasons.UNTELLABLE, drift.excerpt)
    return [*drifts, drift]


def _tellable(was: list[Line], now: list[Line], removed: list[Line], added: list[Line]) -> bool:
    """A note lists lines. It cannot say that the others moved, nor which of two equal ones has gone."""
    changed = {line.text for line in (*removed, *added)}
    before, after = (
        [(line.text, line.section) for line in each if line.text not in changed] for each in (was, now)
    )
    return before == after and set(removed).isdisjoint(now)


def _opens_with_identity(texts: list[str]) -> bool:
    first = texts[0] if len(texts) > 1 else ""
    return first.startswith("You are ") and "\n" not in first and len(first) <= IDENTITY_CHARACTERS


def _paragraphs(texts: list[str]) -> list[Paragraph]:
    return [paragraph for text in texts for paragraph in lines.paragraphs(text, SYSTEM, "system")]


def _instructions(paragraphs: list[Paragraph]) -> list[Line]:
    return [line for paragraph in paragraphs for line in paragraph if line.zone is Zone.OTHER]


def _size(paragraphs: list[Paragraph]) -> int:
    return sum(len(line.text) for line in _instructions(paragraphs))
