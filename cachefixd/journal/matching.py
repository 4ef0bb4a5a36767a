"""Which recorded request a new one extends. Content decides; the session id only breaks ties."""

from collections.abc import Iterable
from typing import NamedTuple

from cachefixd.journal.records import RequestRecord, RequestState
from cachefixd.prompt.request import Prompt


class Match(NamedTuple):
    latest: RequestState  # the longest recorded request whose turns the new one repeats
    own: RequestState | None  # the longest of those that went to the same model, whose cache is its own


class Rank(NamedTuple):
    depth: int
    answered: bool  # its reply is the next in the new request
    faithful: bool  # users and tools wrote the same in both
    proven: bool  # they share a signature or a tool-use id
    same_caller: bool
    identical: bool
    same_head: bool
    alike: bool  # both have tools, or neither has
    id: int


def best(requests: Iterable[RequestRecord], prompt: Prompt, caller: str) -> tuple[Rank, RequestRecord] | None:
    """`requests` all have the key that `prompt` has at their depth."""
    ranked = [(rank, request) for request in requests if (rank := _rank(request, prompt, caller))]
    return max(ranked, key=lambda pair: pair[0], default=None)


def _rank(request: RequestRecord, prompt: Prompt, caller: str) -> Rank | None:
    depth, chain, cores = request.depth, prompt.chain, tuple(prompt.turns[request.depth].cores)
    same_past = request.authored == (chain[depth - 1].authored if depth else b"")
    same_caller = bool(caller) and request.caller == caller
    same_head = request.head == prompt.head
    identical = request.whole == chain[depth].whole
    proofs = prompt.turns[request.proof[0]].proofs if request.proof else ()
    proven = bool(request.proof and request.proof[1] in proofs)
    disproven = bool(proofs) and not proven
    answered = False
    if depth == prompt.depth:
        # A retry, or the same turn with more added after an interruption. Anything else is a sibling.
        faithful = same_past and cores[: len(request.tail)] == request.tail
        if not faithful or (depth == 0 and not (same_head and request.caller == caller)):
            return None
        # Jobs may share a worked example, tool-use ids and all, and differ only in their system prompts.
        if not (same_head or same_caller):
            return None
    else:
        faithful = same_past and sorted(cores) == sorted(request.tail)
        replied = prompt.turns[depth + 1].proofs
        answered = any(answer in replied for answer in request.answers)
        disproven |= bool(replied and request.answers) and not answered
        # Some programs and upstreams number their tool-use ids, so those alone do not outweigh other words.
        if not (faithful or answered or same_caller or (same_head and request.caller == caller)):
            return None
    if not (
        answered
        or proven
        or chain[depth].anchored
        or (same_caller and faithful)
        # A stranger's edits may be replayed where there is nothing to repair and nothing speaks against it.
        or (identical and same_head and not disproven and (depth or depth < prompt.depth))
    ):
        return None
    alike = request.has_tools == bool(prompt.tools.items)
    return Rank(depth, answered, faithful, proven, same_caller, identical, same_head, alike, request.id)
