"""Splitting a text into units: the pieces that a note restates whole.

A unit is one instruction file, one section that Claude Code writes, one date or clock line, or the text
between those. Only line breaks lie between units.
"""

import re
from collections import Counter
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

from cachefixd.prompt import wording


class Kind(Enum):
    # The client's own. These may be kept after the client has changed or dropped them.
    FACTS = "facts"  # git status, environment, model, deferred tools
    CLOCK = "clock"
    BOOKKEEPING = "bookkeeping"  # counters and nudges
    FRAMING = "framing"  # headings and stock sentences around other units
    SECTION = "section"  # of the default system prompt
    # A person's or a program's. What is taken out of these must not be sent again.
    FILE = "file"
    LISTING = "listing"
    MCP = "mcp"
    HOOK = "hook"
    OTHER = "other"

    @property
    def is_clients_own(self) -> bool:
        return self in _CLIENTS_OWN


_CLIENTS_OWN = frozenset({Kind.FACTS, Kind.CLOCK, Kind.BOOKKEEPING, Kind.FRAMING, Kind.SECTION})


class Unit(NamedTuple):
    kind: Kind
    name: str  # what a note calls it; with `kind`, it finds the unit again in a later version
    text: str
    start: int

    def may_be_kept(self, from_claude_code: bool) -> bool:
        """Whether it may still be sent once it has changed or gone. A program's facts are its own text."""
        is_programs = self.kind is Kind.FACTS and self.name != _GIT_STATUS and not from_claude_code
        return self.kind.is_clients_own and not is_programs

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def last_line(self) -> str:
        return self.text.rpartition("\n")[2]


_GIT_STATUS = "the git status"
_SELF_DELIMITING = {
    "bookkeeping": (wording.BOOKKEEPING, Kind.BOOKKEEPING, ""),
    "git": (wording.GIT_STATUS, Kind.FACTS, _GIT_STATUS),
    "environment": (wording.ENVIRONMENT, Kind.FACTS, "the environment"),
    "model": (wording.MODEL_NAME, Kind.FACTS, "the name of the model"),
    "email": (wording.USER_EMAIL, Kind.FACTS, "the user's email address"),
    "deferred": (wording.DEFERRED_TOOLS, Kind.FACTS, "the list of deferred tools"),
    "listing": (wording.LISTING, Kind.LISTING, ""),
    "framing": (wording.FRAMING, Kind.FRAMING, ""),
    "clock": (wording.CLOCK, Kind.CLOCK, ""),
}
_KNOWN = re.compile(
    "^(?:{})$".format("|".join(f"(?P<{name}>{row[0]})" for name, row in _SELF_DELIMITING.items())),
    re.MULTILINE | re.VERBOSE,
)
_HEADING = re.compile(r"^# .*", re.MULTILINE)
# More sections than this never follow the instruction files.
_SECTIONS_AFTER_FILES = 4


def split(text: str) -> list[Unit]:
    """The units of a reminder or a system message."""
    return _split(text, 0)


def is_bookkeeping(texts: list[str]) -> bool:
    """Whether the texts are counters and nudges to their last word, which say nothing about the work."""
    kinds = {unit.kind for text in texts for unit in split(text.strip())}
    return kinds == {Kind.BOOKKEEPING}


def split_system(text: str, *, from_claude_code: bool) -> list[Unit]:
    """The units of one block of a system prompt."""
    sections = _default_sections(text) if from_claude_code and wording.DEFAULT_PROMPT.match(text) else []
    rest = _split(text, sections[-1].end if sections else 0)
    return sections + [
        each for unit in rest for each in (_split_off_ending(unit, text) if sections else [unit])
    ]


def _split_off_ending(unit: Unit, text: str) -> list[Unit]:
    """Separate the default prompt's last sections from what a user has appended to them."""
    found = wording.PROMPT_ENDING.match(unit.text) if unit.kind is Kind.OTHER else None
    if not found:
        return [unit]
    cut = unit.start + found.end()
    return _unit(Kind.FRAMING, "", text, unit.start, cut) + _unit(Kind.OTHER, "", text, cut, unit.end)


def _default_sections(text: str) -> list[Unit]:
    """Claude Code's own sections, up to its environment or to anything that a user may have written."""
    headings = list(_HEADING.finditer(text))
    if not any(heading[0] == "# Environment" for heading in headings):
        return []
    units = _unit(Kind.SECTION, "the opening of the system prompt", text, 0, headings[0].start())
    for heading, following in pairwise([*headings, None]):
        assert heading
        end = following.start() if following else len(text)
        is_known = wording.PROMPT_SECTION.fullmatch(heading[0])
        if not is_known or heading[0] == "# Environment" or "\n## MEMORY.md" in text[heading.start() : end]:
            break
        units += _unit(Kind.SECTION, f'the section "{heading[0]}"', text, heading.start(), end)
    return units


def _split(text: str, start: int) -> list[Unit]:
    announced = wording.FILES_FOLLOW.search(text, start)
    headings = [
        heading
        for heading in wording.FILE_HEADING.finditer(text, start)
        if wording.INSTRUCTION_FILE.search(heading[0])
        or (announced and announced.start() < heading.start() and heading["path"].endswith(".md"))
    ]
    if not headings and not (announced and announced[0] == "# claudeMd"):
        return _without_files(text, start, len(text))
    first = headings[0].start() if headings else announced.end() if announced else start
    before = _without_files(text, start, first)
    # Text that merely quotes such a heading, as a transcribed or attached file may, is no instruction file.
    is_announced = announced is not None and announced.start() < first
    kind = Kind.FILE if is_announced or all(unit.kind.is_clients_own for unit in before) else Kind.OTHER
    end, after = _after_files(text, headings[-1].end() if headings else first)
    starts = [(heading.start(), heading["path"]) for heading in headings] or [(first, "CLAUDE.md")]
    files = [
        unit
        for (begin, path), (stop, _) in pairwise([*starts, (end, "")])
        for unit in _unit(kind, f"the file {path}" if kind is Kind.FILE else "", text, begin, stop)
    ]
    return before + files + after


def _after_files(text: str, start: int) -> tuple[int, list[Unit]]:
    """Where the last file ends. A file may hold any heading, so all that follows must be the client's."""
    candidates = [found.start() for found in wording.AFTER_FILES.finditer(text, start)]
    for end in candidates[-_SECTIONS_AFTER_FILES:]:
        units = _without_files(text, end, len(text))
        if all(unit.kind.is_clients_own for unit in units):
            return end, units
    return len(text), []


def _without_files(text: str, start: int, end: int) -> list[Unit]:
    found = list(_KNOWN.finditer(text, start, end))
    labels = Counter(each["label"] for each in found)
    units: list[Unit] = []
    for each in found:
        _, kind, name = _SELF_DELIMITING[each.lastgroup or ""]
        if kind is Kind.CLOCK:
            if labels[each["label"]] > 1:  # dates in a list or in documents, and no clock
                continue
            name = each["label"].lower()
        elif kind is Kind.LISTING:
            name = "the list of skills" if "skills" in each["heading"] else "the list of agent types"
        elif kind is Kind.BOOKKEEPING:
            name = each[0][:12]
        gap = _open_ended(text, start, each.start())
        if kind is Kind.FRAMING and each["opening"]:
            if gap:  # the line is part of a person's text, however it begins
                continue
            name = f'the line that begins "{each["opening"]}"'
        units += gap
        units.append(Unit(kind, name, each[0], each.start()))
        start = each.end()
    return units + _open_ended(text, start, end)


def _open_ended(text: str, start: int, end: int) -> list[Unit]:
    units: list[Unit] = []
    kind, name = Kind.OTHER, ""
    for found in wording.HOOK_OR_MCP.finditer(text, start, end):
        units += _unit(kind, name, text, start, found.start())
        start = found.start()
        kind, name = (
            (Kind.HOOK, found["hook"]) if found["hook"] else (Kind.MCP, "the MCP servers' instructions")
        )
    return units + _unit(kind, name, text, start, end)


def _unit(kind: Kind, name: str, text: str, start: int, end: int) -> list[Unit]:
    """One unit without the line breaks around it, or none if it is blank."""
    piece = text[start:end]
    if not piece.strip():
        return []
    inner = piece.lstrip("\n")
    return [Unit(kind, name, inner.rstrip("\n"), start + len(piece) - len(inner))]
