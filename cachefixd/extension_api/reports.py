"""What the control socket says of an extension."""

from typing import Literal

import msgspec

# "on" is what the command line shows for an enabled extension while no daemon runs.
State = Literal["active", "dormant", "off", "failing", "on"]


class ExtensionReport(msgspec.Struct, kw_only=True):
    name: str
    kind: str
    summary: str
    state: State
    failure: str | None
    counters: dict[str, int]
    gauges: tuple[str, ...] = ()  # those of `counters` that are readings, and not totals
    phrases: dict[str, str] = {}  # see `Extension.counter_phrases`
