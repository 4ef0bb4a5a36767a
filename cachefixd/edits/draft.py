"""A request while it is being decided."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cachefixd.edits.encoding import Source
from cachefixd.edits.private_texts import PrivateTexts
from cachefixd.edits.reasons import Reason
from cachefixd.journal.records import HeadRecord, TurnRecord
from cachefixd.prompt.caller import Caller
from cachefixd.prompt.rawjson import Json
from cachefixd.prompt.request import TOOLS, Prompt


class InvalidEdit(Exception):
    """An extension asked for something that the API would refuse, or that its kind may not do."""


@dataclass(slots=True)
class Activity:
    """What one extension did. It reaches counters, log and dumps only if the request is sent that way."""

    extension: str
    edited: bool = False
    rescued: bool = False  # a marker rule kept the messages' cache entry within reach
    counts: Counter[str] = field(default_factory=Counter)
    lines: list[str] = field(default_factory=list)
    dumps: list[tuple[Path, dict[str, Any]]] = field(default_factory=list)


class PrefixChange(NamedTuple):
    """A change that the client made to the prefix. It may quote a prompt, so it is never stored."""

    slot: int
    excerpt: str
    repaired_by: str = ""
    reason: Reason | None = None  # why it was let through


@dataclass
class Draft:
    """The client's request, and the records of what will be sent for each of its slots."""

    body: bytes
    prompt: Prompt
    caller: Caller
    tools: HeadRecord
    system: HeadRecord
    turns: list[TurnRecord]
    rules: dict[str, Json]  # the head rewrites that the conversation began with, and their options then
    parameters: dict[str, Any] = field(default_factory=dict)  # top-level fields that the client did not send
    activities: list[Activity] = field(default_factory=list)
    changes: list[PrefixChange] = field(default_factory=list)

    def head(self, slot: int) -> HeadRecord:
        return self.tools if slot == TOOLS else self.system

    def set_head(self, slot: int, record: HeadRecord) -> None:
        self.tools, self.system = (record, self.system) if slot == TOOLS else (self.tools, record)

    @cached_property
    def private_texts(self) -> PrivateTexts:
        return PrivateTexts(self.prompt, self.body, self.turns)

    def source(self, number: int) -> Source:
        return self.private_texts.source(number)
