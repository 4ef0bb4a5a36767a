"""Finding the earlier call with which a call is compared.

The journal names a request's predecessor only where it has proof enough to restore text. To explain a miss,
less will do. So the latest call of each conversation is also kept here, in memory and without any text.
"""

from array import array
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cachefixd.accounting.tap import ResponseUsage
from cachefixd.api import quota
from cachefixd.api.call import Call
from cachefixd.base.lru import LruCache
from cachefixd.edits.plan import Plan
from cachefixd.journal.records import RequestRecord
from cachefixd.prompt.head import CC_VERSION
from cachefixd.prompt.request import Prompt
from cachefixd.prompt.turns import proof_of

# The memory is measured in turns of eight bytes. The rest of a call weighs about as much as 200 of them.
BUDGET_TURNS = 400_000
_CALL_WEIGHT = 200
_PINGED_CONVERSATIONS = 256
# How many turns a request may have added to the one before.
SEARCHED_TURNS = 8


class SeenCall(NamedTuple):
    """What the journal does not keep of a call."""

    request: RequestRecord
    started: float
    cached: int
    prompt_tokens: int
    turns: Sequence[int]  # a hash of each
    organization: str | None
    served_model: str | None
    reply: ResponseUsage
    attribution: int  # a hash of the attribution block, as it was sent
    attribution_ignored: bool  # the cache has hit although that block changed


class Baseline(NamedTuple):
    request: RequestRecord
    cached: int
    cached_at: float
    seen: SeenCall | None  # None after a restart or a rewind
    matched: bool  # by the journal, so that the plan's changes are against this request
    last_turn: int  # where its last turn is in the new request


class Baselines:
    def __init__(self) -> None:
        self._latest = LruCache[Hashable, SeenCall](BUDGET_TURNS)  # by the call's last turn
        self._pinged = LruCache[str, float](_PINGED_CONVERSATIONS)

    def find(self, plan: Plan) -> Baseline | None:
        previous, (turn, seen) = plan.previous, self._continued(plan)
        if previous and previous.depth >= turn:
            if not seen or seen.request.id != previous.id:
                return Baseline(previous, previous.cached, previous.cached_at, None, True, previous.depth)
            # The journal's figures lag if this request arrived before the last reply was read to its end.
            return Baseline(previous, seen.cached, max(previous.cached_at, seen.started), seen, True, turn)
        if seen is None:
            return None
        cached_at = max(seen.started, self._pinged.get(seen.request.conversation) or 0)
        return Baseline(seen.request, seen.cached, cached_at, seen, False, turn)

    def remember(self, plan: Plan, seen: SeenCall) -> None:
        turn, superseded = self._continued(plan)
        if superseded:
            self._latest.pop(_key(plan, turn))
        self._latest.put(_key(plan, plan.incoming.prompt.depth), seen, _CALL_WEIGHT + len(seen.turns))

    def note_ping(self, call: Call) -> None:
        if call.conversation and call.usage and call.usage.cached:
            self._pinged.put(call.conversation, call.started)

    def _continued(self, plan: Plan) -> tuple[int, SeenCall | None]:
        """The latest call whose last turn is in this request, and where. A rewind has none."""
        prompt, previous = plan.incoming.prompt, plan.previous
        for turn in range(prompt.depth, max(prompt.depth - SEARCHED_TURNS, -1), -1):
            if not (seen := self._latest.get(_key(plan, turn))):
                continue
            if previous and previous.id == seen.request.id:
                return turn, seen
            if turn < prompt.depth and _is_answered_by(seen, prompt, turn + 1):
                return turn, seen
        return -1, None


def seen_call(plan: Plan, call: Call, reply: ResponseUsage, baseline: Baseline | None, hit: bool) -> SeenCall:
    prompt, request, before = plan.incoming.prompt, plan.state.request, baseline.seen if baseline else None
    attribution = hash((CC_VERSION.sub(b"", prompt.billing or b""), request.fingerprint))
    ignored = before and (before.attribution_ignored or (hit and before.attribution != attribution))
    return SeenCall(
        request=request,
        started=plan.incoming.time,
        cached=call.usage.cached if call.usage else 0,
        prompt_tokens=call.usage.prompt if call.usage else 0,
        turns=array("q", [hash((turn.said, turn.seen)) for turn in prompt.turns]),
        organization=quota.account(call),
        served_model=call.served_model,
        reply=reply,
        attribution=attribution,
        attribution_ignored=bool(ignored),
    )


def _key(plan: Plan, number: int) -> Hashable:
    """Where a reply has ids, they identify the turn even if its results are cleared later."""
    turn = plan.incoming.prompt.turns[number]
    return plan.incoming.caller.identity, turn.said, () if turn.calls else tuple(turn.cores)


def _is_answered_by(seen: SeenCall, prompt: Prompt, number: int) -> bool:
    """Without a session, strangers may ask the same thing, so only the reply's own id will do."""
    proofs = prompt.turns[number].proofs
    if seen.reply.proof and proofs:
        return proof_of(seen.reply.proof) in proofs
    return bool(seen.request.caller)
