"""Comparing injected context line by line, whatever blocks and wrappers it came in."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from enum import Enum
from typing import NamedTuple, TypeVar

from cachefixd.edits import reasons
from cachefixd.edits.reasons import Reason
from cachefixd.prompt import reminders


class Zone(Enum):
    """What a line is, which decides how a change to it may be told."""

    RULES = "rules"  # CLAUDE.md and the like
    MCP = "mcp"
    FACTS = "facts"  # git state, date, environment: not instructions, wherever they stand
    BOOKKEEPING = "bookkeeping"
    OTHER = "other"


class Line(NamedTuple):
    text: str
    slot: int
    role: str
    zone: Zone
    section: str  # the last Markdown heading
    label: str  # the paragraph's first line, if it ends in a colon

    @property
    def withdrawal(self) -> Reason:
        return reasons.RULES_WITHDRAWN if self.zone is Zone.RULES else reasons.MCP_WITHDRAWN


Paragraph = list[Line]
T = TypeVar("T")

_RULES_START = re.compile(
    r"Contents of (.+:|.*\.md\b.*)|# claudeMd|#.*CLAUDE\.md.*|.{0,80}CLAUDE\.md.{0,80}:"
)
_MCP_START = re.compile(r"# MCP Server Instructions")
_FACTS_START = re.compile(r"# (currentDate|gitStatus|userEmail|Environment)|gitStatus:.*|<env>")
# Users write these too, and what follows their one paragraph may be an instruction.
_ENVIRONMENT = ("# Environment", "<env>")
_LISTING_START = re.compile(r"(The following (skills|deferred tools)|Available agent types)\b.*")
_DATE = re.compile(r"Today's date(:| is) [\d/-]+\.?")


def paragraphs(text: str, slot: int, role: str, zone: Zone = Zone.OTHER) -> list[Paragraph]:
    """A `zone` that is given holds throughout; otherwise the text's own headings decide."""
    texts = text.split("\n")
    zones = _zones(texts, slot) if zone is Zone.OTHER else [zone] * len(texts)
    found: list[Paragraph] = [[]]
    section = label = ""
    for line, zone in zip(texts, zones, strict=True):
        line = line.rstrip()
        if not line:
            found.append([])
            label = ""
            continue
        if line.startswith("#"):
            section = label = ""
        found[-1].append(Line(line, slot, role, zone, section, label))
        if line.startswith("#"):
            section = line
        elif len(found[-1]) == 1 and line.endswith(":"):
            label = line
    return [paragraph for paragraph in found if paragraph]


def _zones(lines: list[str], slot: int) -> Iterable[Zone]:
    """Users write CLAUDE.md and may use any heading in it, so only the client's own keys end it."""
    last_file = max((at for at, line in enumerate(lines) if _RULES_START.fullmatch(line)), default=-1)
    around = zone = Zone.OTHER
    opener = ""
    for at, line in enumerate(lines):
        if _RULES_START.fullmatch(line):
            around = zone = Zone.RULES
        elif around is not Zone.RULES and _MCP_START.fullmatch(line):
            around = zone = Zone.MCP
        elif around is Zone.MCP and _LISTING_START.fullmatch(line):
            around = zone = Zone.OTHER
        elif at > last_file and _FACTS_START.fullmatch(line):
            opener = line
            zone = Zone.FACTS if around is Zone.OTHER or line not in _ENVIRONMENT else around
        elif line.startswith("#") or line == "</env>" or (not line and opener in _ENVIRONMENT):
            zone = around
        if reminders.is_bookkeeping(line):
            yield Zone.BOOKKEEPING if slot >= 0 else Zone.FACTS
        else:
            yield Zone.FACTS if _DATE.fullmatch(line) else zone


class Difference(NamedTuple):
    removed: list[Line]
    added: list[Line]
    moved: set[int]  # slots that gave or took a line that is otherwise the same


def compare(old: list[Paragraph], new: list[Paragraph]) -> Difference:
    moved: set[int] = set()

    def whole(paragraph: Paragraph) -> Hashable:
        return _meaning(paragraph[0]), *(line.text for line in paragraph[1:])

    old, new, _ = _cancel(old, new, lambda each: (each[0].slot, each[0].role, whole(each)))
    old, new, pairs = _cancel(old, new, whole)
    moved.update(paragraph[0].slot for pair in pairs for paragraph in pair)
    removed, added = [line for each in old for line in each], [line for each in new for line in each]
    removed, added, _ = _cancel(removed, added, lambda line: (line.slot, _meaning(line)))
    removed, added, line_pairs = _cancel(removed, added, _meaning)
    moved.update(line.slot for pair in line_pairs for line in pair)
    return Difference(removed, added, moved)


def withdrawn(removed: list[Line], new: list[Paragraph]) -> list[Line]:
    """Lines that must never be sent again: they may be secrets, or instructions that the user wants gone."""
    guarded = [line for line in removed if line.zone in (Zone.RULES, Zone.MCP)]
    if not guarded:
        return []
    current = sorted(f"{line.text} " for paragraph in new for line in paragraph)

    def remains(start: str) -> bool:
        at = bisect_left(current, start)
        return at < len(current) and current[at].startswith(start)

    # A line that was only continued is still all there. One that lost its start may have lost a "never".
    return [line for line in guarded if not remains(f"{line.text} ")]


def _meaning(line: Line) -> Hashable:
    # Elsewhere the section may be left over from a reminder that the client joined this one to.
    return line.text, line.label, line.section if line.zone is Zone.RULES else ""


def _cancel(
    old: list[T], new: list[T], key: Callable[[T], Hashable]
) -> tuple[list[T], list[T], list[tuple[T, T]]]:
    """What is left of each side when equals are paired off, and the pairs."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index, each in enumerate(old):
        waiting[key(each)].append(index)
    paired, unpaired = {}, []
    for each in new:
        if equals := waiting.get(key(each)):
            paired[equals.popleft()] = each
        else:
            unpaired.append(each)
    left = [each for index, each in enumerate(old) if index not in paired]
    return left, unpaired, [(old[index], each) for index, each in paired.items()]
