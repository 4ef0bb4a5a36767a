"""What a marker rule changed. Markers are not replayed, so the journal has no record of it."""

from dataclasses import dataclass
from typing import NamedTuple

from cachefixd.edits.draft import Activity
from cachefixd.edits.marker_editor import Placed
from cachefixd.prompt.markers import ttl


class MarkerChange(NamedTuple):
    slot: int
    block: int
    before: str | None  # the lifetime, or None where there is no marker
    after: str | None


@dataclass(slots=True)
class MarkerActivity(Activity):
    changes: tuple[MarkerChange, ...] = ()
    parameters: tuple[str, ...] = ()  # the top-level fields that it added


def marker_changes(before: Placed, after: Placed) -> tuple[MarkerChange, ...]:
    return tuple(
        MarkerChange(*place, *(ttl(each[place]) if place in each else None for each in (before, after)))
        for place in sorted(before.keys() | after.keys())
        if before.get(place) != after.get(place)
    )
