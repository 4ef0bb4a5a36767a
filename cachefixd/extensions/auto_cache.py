"""Gives cache markers to a program that sets none.

A write costs a quarter more than plain input, and a read about a tenth as much. So a prefix is marked only
once it has been seen to repeat, and only while the program's repeats tend to repeat again.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from cachefixd.api.models import min_cached_tokens
from cachefixd.api.ttl import FIVE_MINUTES
from cachefixd.base.lru import LruCache
from cachefixd.edits.marker_editor import MarkerEditor
from cachefixd.extension_api.base import DisabledByDefault, ExtensionContext
from cachefixd.extension_api.kinds import MarkerRule
from cachefixd.prompt.markers import Place
from cachefixd.prompt.request import TOOLS

REMEMBERED_PREFIXES = 4096
# A program may add a few replies of its own between two calls.
SEARCHED_TURNS = 4
# A write pays if it is read with at least this chance: 0.25 / 0.9.
BREAK_EVEN = 0.28
# By how much the older repeats count for less, at each new one.
DECAY = 0.98
# Text seldom has fewer, so a prefix that this rules out is too short for the API to cache.
MIN_BYTES_PER_TOKEN = 2


class _Sighting(NamedTuple):
    time: float
    repeat: bool  # it repeated an earlier request
    marked: bool


@dataclass(slots=True)
class _Reuse:
    """How often a request that repeated a prefix was repeated in its turn. It starts at even odds."""

    repeats: float = 2
    repeated_again: float = 1


class AutoCache(MarkerRule[DisabledByDefault]):
    name = "auto-cache"
    summary = "Adds cache markers for a program that sets none, once its prefix repeats"
    options_type = DisabledByDefault
    counter_names = ("requests_marked", "markers_added")

    def __init__(self, options: DisabledByDefault, context: ExtensionContext) -> None:
        super().__init__(options, context)
        self._sightings = LruCache[Hashable, _Sighting](REMEMBERED_PREFIXES)
        self._reuse = LruCache[Hashable, _Reuse](REMEMBERED_PREFIXES)

    def place(self, markers: MarkerEditor) -> None:
        prompt, caller = markers.prompt, markers.caller
        if markers.placed or caller.thread(prompt) == "auxiliary":
            return
        program = (caller.credential_hash, prompt.model, prompt.head)
        smallest = min_cached_tokens(prompt.model) * MIN_BYTES_PER_TOKEN
        places = []
        if prompt.size_from(TOOLS, prompt.depth) >= smallest:
            places += self._history_places(markers, program)
        head_is_large = prompt.tools.size + prompt.system.size >= smallest
        # Before a marked history, one more marker is free.
        if head_is_large and (self._should_mark(program, self._recent(program), program) or places):
            places.append(markers.head_end())
        for place in filter(None, places):
            markers.placed[place] = {"type": "ephemeral"}
        if markers.placed:
            markers.activity.counts.update(requests_marked=1, markers_added=len(markers.placed))

    def _history_places(self, markers: MarkerEditor, program: Hashable) -> list[Place | None]:
        depth, chain = markers.prompt.depth, markers.prompt.chain
        turns = range(depth, max(depth - SEARCHED_TURNS, -1), -1)
        keys = {turn: (program, chain[turn].key, chain[turn].whole) for turn in turns}
        seen = ((turn, sighting) for turn, key in keys.items() if (sighting := self._recent(key)))
        turn, earlier = next(seen, (depth, None))
        if not self._should_mark(keys[depth], earlier, (program, "history")):
            return []
        # A marker looks back only so far, so the place of the earlier entry gets one too.
        ends = {depth, turn} if earlier and earlier.marked else {depth}
        return [_last_markable(markers, end) for end in ends]

    def _recent(self, key: Hashable) -> _Sighting | None:
        sighting = self._sightings.get(key)
        return sighting if sighting and self.context.clock() - sighting.time < FIVE_MINUTES else None

    def _should_mark(self, key: Hashable, earlier: _Sighting | None, kind: Hashable) -> bool:
        """Also remembers the prefix `key`, which repeats `earlier`. Reuse is counted for each `kind`."""
        mark = False
        if earlier:
            reuse = self._reuse.get(kind) or _Reuse()
            reuse.repeated_again += earlier.repeat
            mark = earlier.marked or reuse.repeated_again >= BREAK_EVEN * reuse.repeats
            self._reuse.put(kind, _Reuse(reuse.repeats * DECAY + 1, reuse.repeated_again * DECAY))
        self._sightings.put(key, _Sighting(self.context.clock(), earlier is not None, mark))
        return mark


def _last_markable(markers: MarkerEditor, turn: int) -> Place | None:
    places = (Place(turn, block) for block in reversed(range(len(markers.types(turn)))))
    return next(filter(markers.may_mark, places), None)
