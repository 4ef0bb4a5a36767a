"""The API's rules for cache markers."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from cachefixd.prompt.turns import CacheControl

MAX_MARKERS = 4
# A marker finds an entry at its own position or up to this many before it.
LOOKBACK = 19


class Place(NamedTuple):
    """A block of the request as it is sent. Places sort in the order of the prefix."""

    slot: int
    block: int


def ttl(control: CacheControl) -> str:
    return str(control.get("ttl", "5m"))


def unscoped(control: CacheControl) -> CacheControl:
    """A copy for a marker among the messages. A `scope` stays where the client put it."""
    return {key: value for key, value in control.items() if key != "scope"}


def positions(types: Iterable[str], *, merge_runs: bool = True) -> int:
    """How far the last block lies from the first.

    Only the Claude API is documented to count a run of tool calls, or of results, as one position.
    """
    merged = ("tool_use", "tool_result") if merge_runs else ()
    return sum(this != last or this not in merged for last, this in pairwise(types))


def faults(placed: Mapping[Place, CacheControl]) -> set[str]:
    ttls = [ttl(placed[place]) for place in sorted(placed)]
    found = set()
    if len(placed) > MAX_MARKERS:
        found.add("too many markers")
    if ("5m", "1h") in pairwise(ttls):
        found.add("a 1h marker after a 5m one")
    return found
