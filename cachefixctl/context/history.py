"""The tracks of the calls that a ledger selection holds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cachefixctl.context import index
from cachefixctl.context.tracks import Track
from cachefixctl.transcripts.selection import Selection


class ContextHistory(NamedTuple):
    """A step is `owned` only if it is selected. The others are there because later calls carry them."""

    selection: Selection
    tracks: list[Track]
    fault: str | None  # what went wrong with the index


def load(selection: Selection, groups: Sequence[index.Group], *, keep: bool = True) -> ContextHistory:
    """`groups` are the ledger's groups of transcripts. Only those with selected calls are read."""
    files = {thread.path for thread in selection.threads}
    indexed = index.load([group for group in groups if any(each.path in files for each in group)], keep=keep)
    selected: dict[tuple[str, str], set[float]] = defaultdict(set)
    for thread in selection.threads:
        for bucket in thread.buckets:
            selected[thread.session, thread.agent].update(bucket.times)
    tracks = []
    for track in indexed.tracks:
        times = selected[track.session, track.agent]
        for step in track.steps:
            step.owned = step.owned and step.at in times
        if any(step.owned for step in track.steps):
            tracks.append(track)
    tracks.sort(key=lambda track: (track.steps[0].at, track.session, track.agent))
    return ContextHistory(selection, tracks, indexed.fault)
