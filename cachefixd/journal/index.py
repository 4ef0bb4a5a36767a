"""The owner of all recorded requests: it finds, stores and updates them, in memory and in the journal."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from cachefixd.journal import matching
from cachefixd.journal.cache import StateCache
from cachefixd.journal.database import Journal, JournalFault
from cachefixd.journal.matching import Match
from cachefixd.journal.records import RequestRecord, RequestState
from cachefixd.prompt.request import Prompt
from cachefixd.prompt.turns import proof_of

# Nearly every match is among the last few turns; beyond them, keys are looked up in bulk.
NEAR, FAR = 4, 500
# A request that is tried again and again keeps the proofs of its last few replies.
ANSWERS = 4
# If the clock goes back, ids count on from the newest one. Random steps keep two daemons from colliding.
ID_STEP = 1 << 24


class RequestIndex:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.states = StateCache()
        self._newest = 0
        self._lock = threading.Lock()
        with suppress(JournalFault):
            self._newest = journal.newest_id()

    def next_id(self) -> int:
        """The time, so that daemons that share a journal agree on the order, unless the clock went back."""
        with self._lock:
            now = time.time_ns()
            self._newest = now if now > self._newest else self._newest + 1 + secrets.randbelow(ID_STEP)
            return self._newest

    def recall(self, prompt: Prompt, caller: str) -> Match | None:
        """The match, if memory alone leaves no doubt about it. Does not block."""
        near = {
            each.request.id: each for link in prompt.chain[-2:] for each in self.states.with_key(link.key)
        }
        found = matching.best(
            (each.request for each in near.values() if each.request.depth >= prompt.depth - 1), prompt, caller
        )
        if found is None:
            return None
        rank, request = found
        if not (
            rank.identical and rank.same_head and request.caller == caller and request.model == prompt.model
        ):
            return None
        return Match(near[request.id], near[request.id])

    def search(self, prompt: Prompt, caller: str, *, twins: bool = True) -> Match | None:
        """`twins` lets a request of the same depth match: an earlier try of the same turn."""
        match = self._search(prompt, caller, prompt.depth if twins else prompt.depth - 1)
        if match and match.latest.request.depth == prompt.depth and match.latest.request.caller != caller:
            # What another session was told in this turn is nothing to one that came here by its own way.
            before = self._search(prompt, caller, prompt.depth - 1)
            return before if before and before.latest.request.caller == caller else match
        return match

    def remember(self, state: RequestState, now: float) -> None:
        """Later requests can match it from now on, whether or not it has been stored."""
        if state.request.used != now:
            state.request = replace(state.request, used=now)
        self.states.add(state, 0)

    def record_reply(self, state: RequestState, sent_at: float, cached: int, proof: str | None) -> None:
        answers = state.request.answers
        answers = (*answers[1 - ANSWERS :], proof_of(proof)) if proof else answers
        state.request = replace(state.request, cached=cached, cached_at=sent_at, answers=answers)

    def record_refresh(self, state: RequestState, at: float) -> None:
        state.request = replace(state.request, cached_at=max(state.request.cached_at, at))

    def store(self, state: RequestState) -> bool:
        """Write it to the journal, and say whether that worked. Keep it off the event loop."""
        with suppress(JournalFault):
            self.journal.store(state)
            return True
        return False

    def forget(self, state: RequestState) -> None:
        self.states.remove(state)
        with suppress(JournalFault):
            self.journal.forget(state.request)

    def _search(self, prompt: Prompt, caller: str, deepest: int) -> Match | None:
        latest = None
        for depth in self._known_depths(prompt, deepest):
            key = prompt.chain[depth].key
            at_hand = {each.request.id: each for each in self.states.with_key(key)}
            requests: dict[int, RequestRecord] = {}
            with suppress(JournalFault):
                requests = {request.id: request for request in self.journal.requests(key, caller)}
            requests |= {identity: each.request for identity, each in at_hand.items()}
            same_model = (request for request in requests.values() if request.model == prompt.model)
            with suppress(JournalFault):
                if found := matching.best(same_model, prompt, caller):
                    own = at_hand.get(found[1].id) or self.journal.load(found[1])
                    return Match(latest or own, own)
                if latest is None and (found := matching.best(requests.values(), prompt, caller)):
                    latest = at_hand.get(found[1].id) or self.journal.load(found[1])
        return Match(latest, None) if latest else None

    def _known_depths(self, prompt: Prompt, deepest: int) -> Iterator[int]:
        """The depths at which some request has this one's key, the deepest first."""
        size = NEAR
        while deepest >= 0:
            depths = range(deepest, max(deepest - size, -1), -1)
            stored: set[bytes] = set()
            with suppress(JournalFault):
                stored = self.journal.known([prompt.chain[depth].key for depth in depths])
            yield from (
                each for each in depths if (key := prompt.chain[each].key) in stored or key in self.states
            )
            deepest, size = deepest - size, FAR
