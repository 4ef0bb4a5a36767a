"""How the client changed turns that it sent before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cachefixd.drift import lines
from cachefixd.drift.lines import Line, Paragraph, Zone
from cachefixd.drift.types import Drift, Rearranged, Reminders, Reworded, Unrepairable
from cachefixd.edits import layout, reasons
from cachefixd.edits.draft import Draft
from cachefixd.edits.encoding import encode_block
from cachefixd.journal.records import TurnRecord
from cachefixd.prompt import reminders
from cachefixd.prompt.parts import MessagePart, MessageSummary, describe
from cachefixd.prompt.rawjson import loads
from cachefixd.prompt.turns import Turn

SUBJECT = "context given earlier in this conversation"


class TurnChanges(NamedTuple):
    drifts: list[Drift]
    coupled: set[int]  # turns between which context moved
    carried: dict[bytes, int]  # blocks of turn 0 that the client moved into the new turn: digest -> whence


def restored(record: TurnRecord, turn: Turn, repairs: Iterable[str]) -> TurnRecord:
    """The record that goes on sending what `record` sent, now that the client sends `turn`."""
    if turn.summaries == record.sent:
        return replace(record, seen=turn.seen, view=None, repairs=(), coupled_through=0)
    return replace(
        record, seen=turn.seen, view=turn.summaries, repairs=tuple(sorted({*record.repairs, *repairs}))
    )


def compare_turns(draft: Draft, numbers: list[int], *, second_request: bool) -> TurnChanges:
    """Compares the client's turns `numbers`, given in order, with its previous version of them."""
    turns = draft.prompt.turns
    for number in numbers:
        _check_restorable(draft, number)
    carried, left_out = _carried_forward(draft, numbers)
    old = [each for n in numbers for each in _paragraphs(draft.turns[n].latest, n, left_out)]
    new = [each for n in numbers for each in _paragraphs(turns[n].summaries, n, set())]
    removed, added, moved = lines.compare(old, new)
    newest = _paragraphs(turns[-1].summaries, len(turns) - 1, set()) if removed else []
    if gone := lines.withdrawn(removed, new + newest):
        raise Unrepairable(_first_holder(draft, gone), gone[0].withdrawal, gone[0].text)
    # What the newest turn says again still holds, and a note that follows it must not call it removed.
    repeated = {line.text for paragraph in newest for line in paragraph if line.zone is not Zone.BOOKKEEPING}
    removed = [line for line in removed if line.text not in repeated]

    changes: defaultdict[tuple[int, bool], tuple[list[Line], list[Line]]] = defaultdict(lambda: ([], []))
    for side, changed in enumerate((removed, added)):
        for line in changed:
            changes[line.slot, line.slot == 0 and line.zone is not Zone.BOOKKEEPING][side].append(line)
    drifts: list[Drift] = [
        (Reworded if opening else Reminders)(slot, SUBJECT, *sides)
        for (slot, opening), sides in changes.items()
    ]
    explained = {slot for slot, _ in changes} - moved - set(carried.values())
    for number in numbers:
        if number not in explained or turns[number].cores != _cores(draft.turns[number].latest):
            same_blocks = sorted(_digests(turns[number].summaries)) == sorted(
                _digests(draft.turns[number].latest)
            )
            drifts.append(Rearranged(number, opening=second_request and number == 0 and same_blocks))
    return TurnChanges(drifts, moved, carried)


def _check_restorable(draft: Draft, number: int) -> None:
    record, turn = draft.turns[number], draft.prompt.turns[number]
    if _authored(record.sent) != _authored(turn.summaries):
        raise Unrepairable(number, reasons.AUTHORED, _first_change(draft, number))
    if _extras(record.sent) != _extras(turn.summaries):
        raise Unrepairable(number, reasons.AUTHORED)
    source = draft.source(number)
    for block in layout.flatten(layout.arrange(replace(restored(record, turn, ["trial"]), edits=()), turn)):
        if not block.restore_edges or not block.part:
            continue
        # For what is private the role makes no difference.
        if describe(loads(encode_block(block, source)), "user").digest != block.part.digest:
            raise Unrepairable(number, reasons.UNRESTORABLE, _first_change(draft, number))


def _authored(summaries: tuple[MessageSummary, ...]) -> tuple[list[bytes], list[bytes]]:
    """Parallel results may come in any order. All else must keep its own."""
    parts = [part for part in _parts(summaries) if part.core]
    results = sorted(part.core for part in parts if part.tool_id)
    return results, [part.core for part in parts if not part.tool_id]


def _extras(summaries: tuple[MessageSummary, ...]) -> list[bytes]:
    return [summary.extra.data for summary in summaries if summary.extra]


def _parts(summaries: tuple[MessageSummary, ...]) -> Iterator[MessagePart]:
    return (part for summary in summaries for part in summary.parts)


def _cores(summaries: tuple[MessageSummary, ...]) -> list[bytes]:
    return [part.core for part in _parts(summaries) if part.core]


def _digests(summaries: tuple[MessageSummary, ...]) -> list[bytes]:
    return [part.digest for part in _parts(summaries)]


def _paragraphs(summaries: tuple[MessageSummary, ...], slot: int, left_out: set[bytes]) -> list[Paragraph]:
    return [
        paragraph
        for summary in summaries
        for part in summary.parts
        if part.digest not in left_out
        for text in part.context()
        for paragraph in lines.paragraphs(text, slot, summary.role)
    ]


def _carried_forward(draft: Draft, numbers: list[int]) -> tuple[dict[bytes, int], set[bytes]]:
    """Opening blocks that left history for the new turn: their digests there, and where they were."""

    def texts(summaries: tuple[MessageSummary, ...]) -> dict[str, MessagePart]:
        return {"\n".join(part.context()): part for part in _parts(summaries) if not part.core}

    turns, carried, left_out = draft.prompt.turns, {}, set()
    opening = texts(draft.turns[0].sent)
    arrivals = {text: part for text, part in texts(turns[-1].summaries).items() if text in opening}
    for number in numbers if arrivals else ():
        staying = texts(turns[number].summaries)
        for text, part in texts(draft.turns[number].latest).items():
            if text in arrivals and text not in staying and not reminders.is_bookkeeping(text):
                carried[arrivals[text].digest] = number
                left_out.add(part.digest)
    return carried, left_out


def _first_holder(draft: Draft, gone: list[Line]) -> int:
    """The first slot from which we would send any of these lines, wherever the client last had them."""
    slots = [line.slot for line in gone]
    for number, record in enumerate(draft.turns):
        held = [(number, text) for part in record.parts for text in part.context()] if record.repairs else []
        held += [
            (note.source, note.block.value["text"])
            for note in record.notes
            if note.type == "text" and note.source >= 0
        ]
        slots += (slot for slot, text in held if any(line.text in text for line in gone))
    return min(slots)


def _first_change(draft: Draft, number: int) -> str:
    known, turn = set(_digests(draft.turns[number].latest)), draft.prompt.turns[number]
    for block in layout.flatten(layout.arrange(TurnRecord.of(turn), turn)):
        if block.part and block.part.digest not in known:
            value = loads(encode_block(block, draft.source(number)))
            return str(value.get("text") or value.get("content") or block.type)
    return "(a block was removed or moved)"
