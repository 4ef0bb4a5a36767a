"""How the client changed turns that it sent before."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cachefixd.drift import context
from cachefixd.drift.context import Piece
from cachefixd.drift.types import Drift, Rearranged, Reminders, Reworded, Role, Unrepairable
from cachefixd.drift.withdrawal import count_lines, taken_away
from cachefixd.edits import layout, reasons
from cachefixd.edits.draft import Draft
from cachefixd.edits.encoding import encode_block
from cachefixd.journal.records import TurnRecord
from cachefixd.prompt import masking, units
from cachefixd.prompt.parts import MessagePart, MessageSummary, describe, origin_of
from cachefixd.prompt.rawjson import loads
from cachefixd.prompt.turns import Turn
from cachefixd.prompt.units import Kind

Summaries = tuple[MessageSummary, ...]


class TurnChanges(NamedTuple):
    drifts: list[Drift]
    coupled: set[int]  # turns between which context moved
    carried: dict[bytes, int]  # blocks that the client moved into the new turn: their digest, and from where


def restored(record: TurnRecord, turn: Turn, repairs: Iterable[str]) -> TurnRecord:
    """The record that goes on sending what `record` sent, now that the client sends `turn`."""
    if turn.summaries == record.sent:
        return replace(record, seen=turn.seen, view=None, repairs=(), coupled_through=0)
    repairs = tuple(sorted({*record.repairs, *repairs}))
    return replace(record, seen=turn.seen, view=turn.summaries, repairs=repairs)


def compare_turns(draft: Draft, numbers: list[int], *, second_request: bool) -> TurnChanges:
    """Compares the client's turns `numbers`, given in order, with its previous version of them."""
    prompt = draft.prompt
    old: list[Piece] = []
    new: list[Piece] = []
    for number in numbers:
        _check_restorable(draft, number)
        was = _pieces(draft, number, draft.turns[number].latest)
        now = _pieces(draft, number, prompt.turns[number].summaries)
        if not _only_joined_differently(was, now, prompt.from_claude_code):
            old, new = old + was, new + now
    newest = _pieces(draft, prompt.depth, prompt.turns[-1].summaries) if old else []
    changes = context.compare(
        *map(context.occurrences, (old, new, newest)), from_claude_code=prompt.from_claude_code
    )
    drifts: list[Drift] = [
        (Reminders if slot or is_bookkeeping else Reworded)(slot, tuple(change.news), change.sample)
        for (slot, is_bookkeeping), change in changes.changed.items()
    ]
    explained = {slot for slot, _ in changes.changed} - changes.moved
    for number in numbers:
        before, turn = draft.turns[number].latest, prompt.turns[number]
        if number not in explained or turn.cores != [part.core for part in _parts(before) if part.core]:
            same_blocks = sorted(_digests(turn.summaries)) == sorted(_digests(before))
            drifts.append(Rearranged(number, opening=second_request and number == 0 and same_blocks))
    return TurnChanges(drifts, changes.moved, _carried_forward(draft, numbers))


def check_kept_text(draft: Draft, limit: int) -> None:
    """Raises `Unrepairable` if earlier repairs of slots before `limit` hold text that is now withdrawn.

    The client may have moved such text to another turn first, and only then taken it away.
    """
    current = functools.cache(lambda: _all_context(draft))
    for number, record in enumerate(draft.turns):
        for note in record.notes:
            if note.source < limit and note.hidden_bytes is not None:
                _filled(draft, number, note.source, masking.placeholders(note.block.data))
        if not record.repairs or number >= limit:
            continue
        own = {piece.text for piece in _pieces(draft, number, draft.prompt.turns[number].summaries)}
        kept = [piece for piece in _pieces(draft, number, record.sent) if piece.text not in own]
        for each in context.occurrences(kept):
            kind, name, text, _ = each.unit
            if kind not in (Kind.FILE, Kind.LISTING, Kind.MCP):
                continue
            lines, names = current()
            dropped_by_client = kind is Kind.LISTING and name not in names
            if not dropped_by_client and (line := taken_away(text, lines)):
                raise Unrepairable(number, reasons.WITHDRAWN, line)


def _all_context(draft: Draft) -> tuple[Counter[str], set[str]]:
    """The lines of all injected text that the client now sends, and the names of its units."""
    turns = enumerate(draft.prompt.turns)
    texts = [piece.text for number, turn in turns for piece in _pieces(draft, number, turn.summaries)]
    return count_lines("\n".join(texts)), {unit.name for text in texts for unit in units.split(text)}


def _pieces(draft: Draft, number: int, summaries: Summaries) -> list[Piece]:
    """The injected texts in one version of a turn, with their placeholders filled in."""
    pieces = []
    for summary in summaries:
        role: Role = "system" if summary.role == "system" else "user"
        for part in summary.parts:
            texts = part.context()
            texts = _filled(draft, number, number, texts) if part.masked else texts
            pieces += [Piece(number, role, origin_of(part, role), text) for text in texts]
    return pieces


def _filled(draft: Draft, number: int, slot: int, texts: list[str]) -> list[str]:
    try:
        return [masking.fill(text, draft.source(number).lookup) for text in texts]
    except masking.Gone:
        raise Unrepairable(slot, reasons.WITHDRAWN, _first_change(draft, number)) from None


def _only_joined_differently(old: list[Piece], new: list[Piece], from_claude_code: bool) -> bool:
    """Claude Code sends several reminders as blocks of their own or as one system message, as it likes."""
    same_roles = from_claude_code or {piece.role for piece in old} == {piece.role for piece in new}
    return same_roles and "\n\n".join(piece.text for piece in old) == "\n\n".join(piece.text for piece in new)


def _check_restorable(draft: Draft, number: int) -> None:
    record, turn = draft.turns[number], draft.prompt.turns[number]
    if _authored(record.sent) != _authored(turn.summaries):
        raise Unrepairable(number, reasons.AUTHORED, _first_change(draft, number))
    extras = _extras(record.sent)
    # The server hides a message with `clear_at` after its turn, and would not hide a note about it.
    if extras != _extras(turn.summaries) or any(b'"clear_at"' in extra for extra in extras):
        raise Unrepairable(number, reasons.AUTHORED)
    _pieces(draft, number, record.sent)
    source = draft.source(number)
    for block in layout.flatten(layout.arrange(replace(restored(record, turn, ["trial"]), edits=()), turn)):
        if not block.restore_edges or not block.part:
            continue
        # The role does not enter the digest of a block that has a core.
        if describe(loads(encode_block(block, source)), "user").digest != block.part.digest:
            raise Unrepairable(number, reasons.UNRESTORABLE, _first_change(draft, number))


def _authored(summaries: Summaries) -> tuple[list[bytes], list[bytes]]:
    """Parallel results may come in any order. All else must keep its own."""
    parts = [part for part in _parts(summaries) if part.core]
    results = sorted(part.core for part in parts if part.tool_id)
    return results, [part.core for part in parts if not part.tool_id]


def _extras(summaries: Summaries) -> list[bytes]:
    return [summary.extra.data for summary in summaries if summary.extra]


def _parts(summaries: Summaries) -> Iterator[MessagePart]:
    return (part for summary in summaries for part in summary.parts)


def _digests(summaries: Summaries) -> list[bytes]:
    return [part.digest for part in _parts(summaries)]


def _carried_forward(draft: Draft, numbers: list[int]) -> dict[bytes, int]:
    """Files and listings of the first turn that the client has moved to the new turn, block for block."""

    def texts(summaries: Summaries) -> dict[str, MessagePart]:
        return {"\n".join(part.context()): part for part in _parts(summaries) if not part.core}

    turns, opening = draft.prompt.turns, texts(draft.turns[0].sent)
    arrivals = {
        text: part
        for text, part in texts(turns[-1].summaries).items()
        if text in opening
        and any(unit.kind in (Kind.FILE, Kind.LISTING, Kind.MCP) for unit in units.split(text))
    }
    return {
        arrivals[text].digest: number
        for number in (numbers if arrivals else ())
        for text in texts(draft.turns[number].latest).keys() - texts(turns[number].summaries).keys()
        if text in arrivals
    }


def _first_change(draft: Draft, number: int) -> str:
    known, turn = set(_digests(draft.turns[number].latest)), draft.prompt.turns[number]
    for block in layout.flatten(layout.arrange(TurnRecord.of(turn), turn)):
        if block.part and block.part.digest not in known:
            value = loads(encode_block(block, draft.source(number)))
            return str(value.get("text") or value.get("content") or block.type)
    return "(a block was removed or moved)"
