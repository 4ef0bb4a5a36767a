"""What the control socket says of an extension."""

from typing import Literal

import msgspec

State = Literal["active", "dormant", "off", "failing"]


class ExtensionReport(msgspec.Struct, kw_only=True):
    name: str
    kind: str
    summary: str
    state: State
    failure: str | None
    counters: dict[str, int]
