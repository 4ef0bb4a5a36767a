from cachefixd.edits.marker_editor import MarkerEditor
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import MarkerRule
from cachefixd.prompt.markers import LOOKBACK, MAX_MARKERS, Place, positions, unscoped


class CacheControlNormalize(MarkerRule[EnabledByDefault]):
    name = "cache-control-normalize"
    summary = "Adds or moves a marker when the last cache entry would be out of the API's reach"
    options_type = EnabledByDefault
    counter_names = ("markers_added", "markers_moved")

    def place(self, markers: MarkerEditor) -> None:
        entry, placed = markers.entry, markers.placed
        if entry is None or entry.slot < 0:
            return
        later = sorted(place for place in placed if place >= entry)
        if not later or _distance(markers, entry, later[0]) <= LOOKBACK or not markers.may_mark(entry):
            return
        control, action = placed[later[0]], "added"
        if len(placed) >= MAX_MARKERS:
            # A hit at the entry covers every earlier marker, and the last marker covers those before it.
            del placed[max((place for place in placed if place < entry), default=later[0])]
            action = "moved"
        placed[entry] = unscoped(control)
        markers.activity.counts[f"markers_{action}"] += 1
        markers.activity.lines.append(f"[cache-control-normalize] {action} a marker at turn {entry.slot + 1}")
        markers.activity.rescued = True


def _distance(markers: MarkerEditor, start: Place, end: Place) -> int:
    types: list[str] = []
    for number in range(start.slot, min(end.slot, markers.prompt.depth) + 1):
        first, last = (
            start.block if number == start.slot else 0,
            end.block + 1 if number == end.slot else None,
        )
        types += markers.types(number)[first:last]
    return positions(types)
