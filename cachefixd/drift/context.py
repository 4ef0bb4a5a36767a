"""Comparing the injected context of some turns, unit by unit, whatever blocks and wrappers it came in."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from cachefixd.drift.types import News, Role, Unrepairable, first_difference
from cachefixd.drift.withdrawal import taken_away
from cachefixd.edits import reasons
from cachefixd.prompt import masking, units, wording
from cachefixd.prompt.masking import Origin
from cachefixd.prompt.units import Kind, Unit


class Piece(NamedTuple):
    """One reminder without its wrapper, or the text of one system message."""

    slot: int
    role: Role
    origin: Origin
    text: str


@dataclass(frozen=True, eq=False)
class Occurrence:
    """A unit, and the piece that it is in."""

    piece: Piece
    unit: Unit
    siblings: list[Unit]  # all units of the piece, this one too

    @property
    def slot(self) -> int:
        return self.piece.slot


@dataclass
class SlotChange:
    news: list[News] = field(default_factory=list)
    sample: str = ""


@dataclass
class ContextChanges:
    # By slot, and by whether the change is to bookkeeping alone.
    changed: defaultdict[tuple[int, bool], SlotChange] = field(
        default_factory=lambda: defaultdict(SlotChange)
    )
    moved: set[int] = field(default_factory=set)  # slots that gave or took a unit

    def add(self, occurrence: Occurrence, news: News | None, sample: str = "") -> None:
        change = self.changed[occurrence.slot, occurrence.unit.kind is Kind.BOOKKEEPING]
        change.news += [news] if news else []
        change.sample = change.sample or sample or occurrence.unit.text.partition("\n")[0]


def occurrences(pieces: Iterable[Piece]) -> list[Occurrence]:
    split = [(piece, units.split(piece.text)) for piece in pieces]
    return [Occurrence(piece, unit, found) for piece, found in split for unit in found]


def compare(
    old: list[Occurrence], new: list[Occurrence], newest: list[Occurrence], *, from_claude_code: bool
) -> ContextChanges:
    """`old` and `new` are two versions of the changed turns. `newest` is the turn that is being added."""

    def content(each: Occurrence) -> Hashable:
        # Claude Code moves its reminders between roles freely. From a program, the role is meant.
        return each.unit.text, from_claude_code or each.piece.role

    def name(each: Occurrence) -> Hashable:
        # Claude Code does not update its counters in place, so one of its own that is new is another.
        is_counter = each.unit.kind is Kind.BOOKKEEPING and from_claude_code
        nameless = is_counter or not each.unit.name or each.unit.kind is Kind.HOOK
        return each if nameless else (each.unit[:2], from_claude_code or each.piece.role)

    def travels(each: Occurrence) -> bool:
        """Whether an equal unit in another turn is this one, moved."""
        return each.unit.kind is not Kind.BOOKKEEPING

    changes = ContextChanges()
    missing, arrived, stayed = _pair(old, new, lambda each: (each.slot, content(each)))
    missing, arrived, moved = _pair(missing, arrived, content, travels)
    missing, arrived, reworded = _pair(missing, arrived, lambda each: (each.slot, name(each)))
    missing, _, repeated = _pair(missing, newest, content, travels)
    missing, arrived, moved_and_reworded = _pair(missing, arrived + newest, name, travels)
    arrived = [each for each in arrived if each.slot != newest[0].slot] if newest else arrived
    _check_order(old, new, [*stayed, *moved, *reworded], from_claude_code)
    names = Counter((each.slot, each.unit[:2]) for each in old)
    for was, now in (*moved, *repeated, *moved_and_reworded):
        changes.moved |= {was.slot, now.slot}
    for was, now in (*reworded, *moved_and_reworded):
        if names[was.slot, was.unit[:2]] > 1:  # a note could not say which of them has changed
            raise Unrepairable(was.slot, reasons.REORDERED, was.unit.text)
        changes.add(
            was, _restated(was, now, from_claude_code), first_difference(was.unit.text, now.unit.text)
        )
    # Claude Code merges what a hook said in the same words about parallel calls.
    hook_output = {(each.slot, each.unit.text) for each in new if each.unit.kind is Kind.HOOK}
    for was in missing:
        changes.add(
            was,
            None
            if from_claude_code and (was.slot, was.unit.text) in hook_output
            else _dropped(was, arrived, from_claude_code),
        )
    _add_arrivals(changes, arrived)
    return changes


def _pair(
    old: list[Occurrence],
    new: list[Occurrence],
    key: Callable[[Occurrence], Hashable],
    wanted: Callable[[Occurrence], bool] = lambda _: True,
) -> tuple[list[Occurrence], list[Occurrence], list[tuple[Occurrence, Occurrence]]]:
    """Pair off units with equal keys, in order. Gives what is left of each side, and the pairs."""
    waiting: defaultdict[Hashable, deque[Occurrence]] = defaultdict(deque)
    for each in filter(wanted, old):
        waiting[key(each)].append(each)
    pairs = [(equals.popleft(), each) for each in new if (equals := waiting.get(key(each)))]
    paired = {each for pair in pairs for each in pair}
    return [each for each in old if each not in paired], [each for each in new if each not in paired], pairs


def _check_order(
    old: list[Occurrence],
    new: list[Occurrence],
    pairs: list[tuple[Occurrence, Occurrence]],
    from_claude_code: bool,
) -> None:
    """Raises `Unrepairable` for a move that could change the sense, since a repair would undo it silently."""
    old_rank, new_rank = ({each: rank for rank, each in enumerate(side)} for side in (old, new))
    groups: defaultdict[Hashable, list[Occurrence]] = defaultdict(list)
    for was, now in sorted(pairs, key=lambda pair: new_rank[pair[1]]):
        kind = was.unit.kind
        # The order within one reminder matters, as between two files.
        if kind in (Kind.FILE, Kind.OTHER):
            groups[id(was.siblings), id(now.siblings)].append(was)
        # Claude Code shuffles its blocks without meaning anything by it. A program's order is meant.
        if not from_claude_code and kind is Kind.OTHER:
            if was.slot != now.slot:
                raise Unrepairable(min(was.slot, now.slot), reasons.REORDERED, was.unit.text)
            groups[was.slot].append(was)
    for group in groups.values():
        for first, second in pairwise(group):
            if old_rank[first] > old_rank[second]:
                raise Unrepairable(second.slot, reasons.REORDERED, second.unit.text)


def _restated(was: Occurrence, now: Occurrence, from_claude_code: bool) -> News:
    if now.unit.kind in (Kind.CLOCK, Kind.BOOKKEEPING):
        return News("clock", was.unit.last_line, "user", now.unit.last_line)
    # A program's line that merely begins like Claude Code's framing is the program's own.
    may_be_kept = was.unit.may_be_kept(from_claude_code) and (
        from_claude_code or was.unit.kind is not Kind.FRAMING
    )
    if not may_be_kept and (line := taken_away(was.unit.text, now.unit.text)):
        raise Unrepairable(was.slot, reasons.WITHDRAWN, line)
    masked = masking.mask_unit(now.unit, now.piece.origin)
    return News("replaced", f"{now.unit.name} given {_where(was)}", _role(now), now.unit.text, masked)


def _dropped(was: Occurrence, arrived: list[Occurrence], from_claude_code: bool) -> News | None:
    """Raises `Unrepairable` unless the unit may be kept."""
    unit = was.unit
    if unit.kind in (Kind.BOOKKEEPING, Kind.FRAMING):
        return None
    # Claude Code drops a listing whole by itself, as when it resumes a subagent.
    if unit.may_be_kept(from_claude_code) or (from_claude_code and unit.kind is Kind.LISTING):
        subject = f'the line "{unit.last_line}"' if unit.kind is Kind.CLOCK else unit.name
        return News("removed", f"{subject} given {_where(was)}", "user")
    # On a resume Claude Code leaves out what a hook said before a tool call. That was true in its turn.
    replaced = any(each.slot == was.slot and each.unit[:2] == unit[:2] for each in arrived)
    if (
        from_claude_code
        and unit.kind is Kind.HOOK
        and unit.name.startswith(wording.PRUNED_HOOK)
        and not replaced
    ):
        return None
    raise Unrepairable(was.slot, reasons.WITHDRAWN, unit.text)


def _add_arrivals(changes: ContextChanges, arrived: list[Occurrence]) -> None:
    by_piece: defaultdict[int, list[Occurrence]] = defaultdict(list)
    for each in arrived:
        by_piece[id(each.siblings)].append(each)
    for arrivals in by_piece.values():
        first = arrivals[0]
        subject = f"the context {_where(first)}"
        news = [each for each in arrivals if each.unit.kind not in (Kind.BOOKKEEPING, Kind.FRAMING)]
        if news and len(arrivals) == len(first.siblings):
            piece = first.piece
            role = "system" if any(_role(each) == "system" for each in news) else "user"
            masked = masking.mask(piece.text, piece.origin)
            changes.add(
                news[0],
                News("added", subject, piece.role if role == "system" else "user", piece.text, masked),
            )
            continue
        for each in arrivals:
            # Unknown text may change the sense of what follows it, as a heading or an opening tag does.
            if each.unit.kind is Kind.OTHER and each.unit is not each.siblings[-1]:
                raise Unrepairable(each.slot, reasons.REORDERED, each.unit.text)
            masked = masking.mask_unit(each.unit, each.piece.origin)
            changes.add(
                each, News("added", subject, _role(each), each.unit.text, masked) if each in news else None
            )


def _role(occurrence: Occurrence) -> Role:
    return "user" if occurrence.unit.kind in (Kind.FACTS, Kind.CLOCK) else occurrence.piece.role


def _where(occurrence: Occurrence) -> str:
    return (
        f"after your reply number {occurrence.slot}"
        if occurrence.slot
        else "at the start of this conversation"
    )
