"""The ways in which a client changes what it sent before. Each is claimed by at most one repair."""

from dataclasses import dataclass
from typing import Literal

from cachefixd.drift.lines import Line
from cachefixd.edits.reasons import Reason
from cachefixd.prompt.head import HeadItem


class Unrepairable(Exception):
    """From `slot` on, the request must go as the client sent it."""

    def __init__(self, slot: int, reason: Reason, excerpt: str = "") -> None:
        super().__init__(reason.text)
        self.slot, self.reason, self.excerpt = slot, reason, excerpt


@dataclass(frozen=True)
class Drift:
    slot: int

    @property
    def excerpt(self) -> str:
        return ""


@dataclass(frozen=True)
class TextDrift(Drift):
    subject: str  # what a note calls the text
    removed: list[Line]
    added: list[Line]

    @property
    def excerpt(self) -> str:
        return next((line.text for line in (*self.added, *self.removed)), "")


class Reworded(TextDrift):
    """The system prompt, the context that opens the conversation, or a tool's description."""


@dataclass(frozen=True)
class Redescribed(Reworded):
    tool: HeadItem


class Reminders(TextDrift):
    """Reminders that left or entered mid-history, and bookkeeping anywhere."""


class Identity(TextDrift):
    """The one-line block that says who the agent is."""


@dataclass(frozen=True)
class Rearranged(Drift):
    """The same content in another order, wrapper or place."""

    opening: bool = False  # only the order of the first message, and between the first two requests


@dataclass(frozen=True)
class ToolsReordered(Drift):
    pass


@dataclass(frozen=True)
class ToolChange(Drift):
    action: Literal["removed", "added", "redefined"]
    tool: HeadItem

    @property
    def excerpt(self) -> str:
        return f"{self.tool.name} {self.action}"


@dataclass(frozen=True)
class Fingerprint(Drift):
    """The suffix of `cc_version` in the attribution block."""
