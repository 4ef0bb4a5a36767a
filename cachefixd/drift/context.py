"""Comparing the injected context of some turns, unit by unit, whatever blocks and wrappers it came in."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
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
class Placed:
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

    def add(self, placed: Placed, news: News | None, sample: str = "") -> None:
        change = self.changed[placed.slot, placed.unit.kind is Kind.BOOKKEEPING]
        change.news += [news] if news else []
        change.sample = change.sample or sample or placed.unit.text.partition("\n")[0]


def place(pieces: Iterable[Piece]) -> list[Placed]:
    split = [(piece, units.split(piece.text)) for piece in pieces]
    return [Placed(piece, unit, found) for piece, found in split for unit in found]


def compare(
    old: list[Placed], new: list[Placed], newest: list[Placed], *, from_claude_code: bool
) -> ContextChanges:
    """`old` and `new` are two versions of the changed turns. `newest` is the turn that is being added."""

    def content(each: Placed) -> Hashable:
        # Claude Code moves its reminders between roles freely. From a program, the role is meant.
        return each.unit.text, from_claude_code or each.piece.role

    def name(each: Placed) -> Hashable:
        return (each.unit[:2], from_claude_code or each.piece.role) if _has_name(each.unit) else each

    changes = ContextChanges()
    gone, come, stayed = _pair(old, new, lambda each: (each.slot, content(each)))
    gone, come, moved = _pair(gone, come, content, lambda each: each.unit.kind is not Kind.BOOKKEEPING)
    gone, come, reworded = _pair(gone, come, lambda each: (each.slot, name(each)))
    gone, _, repeated = _pair(gone, newest, content, lambda each: each.unit.kind is not Kind.BOOKKEEPING)
    gone, come, moved_and_reworded = _pair(gone, come + newest, name)
    come = [each for each in come if each not in newest]
    _check_order([*stayed, *moved, *reworded])
    for was, now in (*moved, *repeated, *moved_and_reworded):
        changes.moved |= {was.slot, now.slot}
    for was, now in (*reworded, *moved_and_reworded):
        _check_unambiguous(was, old)
        changes.add(was, _restated(was, now), first_difference(was.unit.text, now.unit.text))
    for was in gone:
        changes.add(was, _dropped(was, come, from_claude_code))
    _add_arrivals(changes, come)
    return changes


def _has_name(unit: Unit) -> bool:
    return unit.kind in (Kind.FACTS, Kind.CLOCK, Kind.FILE, Kind.LISTING, Kind.MCP)


def _pair(
    old: list[Placed],
    new: list[Placed],
    key: Callable[[Placed], Hashable],
    wanted: Callable[[Placed], bool] = lambda _: True,
) -> tuple[list[Placed], list[Placed], list[tuple[Placed, Placed]]]:
    """Pair off units with equal keys, in order. Gives what is left of each side, and the pairs."""
    waiting: defaultdict[Hashable, deque[Placed]] = defaultdict(deque)
    for each in filter(wanted, old):
        waiting[key(each)].append(each)
    pairs = [(equals.popleft(), each) for each in new if (equals := waiting.get(key(each)))]
    paired = {each for pair in pairs for each in pair}
    return [each for each in old if each not in paired], [each for each in new if each not in paired], pairs


def _check_order(pairs: list[tuple[Placed, Placed]]) -> None:
    """Within one reminder order can matter, as between two files, and no note can tell a new one."""
    ends: dict[tuple[int, int], int] = {}
    for was, now in sorted(pairs, key=lambda pair: pair[1].unit.start):
        if was.unit.kind in (Kind.FILE, Kind.OTHER):
            both = id(was.siblings), id(now.siblings)
            if was.unit.start < ends.get(both, 0):
                raise Unrepairable(was.slot, reasons.REORDERED, was.unit.text)
            ends[both] = was.unit.end


def _check_unambiguous(was: Placed, old: list[Placed]) -> None:
    """A note names a unit, so it cannot say which of two with one name has changed."""
    if sum(each.slot == was.slot and each.unit[:2] == was.unit[:2] for each in old) > 1:
        raise Unrepairable(was.slot, reasons.REORDERED, was.unit.text)


def _restated(was: Placed, now: Placed) -> News:
    if now.unit.kind is Kind.CLOCK:
        return News("clock", was.unit.last_line, "user", now.unit.last_line)
    if not was.unit.kind.is_clients_own and (line := taken_away(was.unit.text, now.unit.text)):
        raise Unrepairable(was.slot, reasons.WITHDRAWN, line)
    masked = masking.mask_unit(now.unit, now.piece.origin)
    return News("replaced", f"{now.unit.name} given {_where(was)}", _role(now), now.unit.text, masked)


def _dropped(was: Placed, come: list[Placed], from_claude_code: bool) -> News | None:
    """Raises `Unrepairable` unless the unit may be kept."""
    unit = was.unit
    if unit.kind in (Kind.BOOKKEEPING, Kind.FRAMING):
        return None
    # Claude Code drops a listing whole by itself, as when it resumes a subagent.
    if unit.kind.is_clients_own or (from_claude_code and unit.kind is Kind.LISTING):
        subject = f'the line "{unit.last_line}"' if unit.kind is Kind.CLOCK else unit.name
        return News("removed", f"{subject} given {_where(was)}", "user")
    # On a resume Claude Code leaves out what some hooks said about a tool call. That was true in its turn.
    replaced = any(each.slot == was.slot and each.unit[:2] == unit[:2] for each in come)
    if (
        from_claude_code
        and unit.kind is Kind.HOOK
        and unit.name.startswith(wording.TOOL_HOOKS)
        and not replaced
    ):
        return None
    raise Unrepairable(was.slot, reasons.WITHDRAWN, unit.text)


def _add_arrivals(changes: ContextChanges, come: list[Placed]) -> None:
    by_piece: defaultdict[int, list[Placed]] = defaultdict(list)
    for each in come:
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


def _role(placed: Placed) -> Role:
    return "user" if placed.unit.kind in (Kind.FACTS, Kind.CLOCK) else placed.piece.role


def _where(placed: Placed) -> str:
    return f"after your reply number {placed.slot}" if placed.slot else "at the start of this conversation"
