"""Counting each call once, however often it was written down.

Most calls appear in one place and stream straight through. The others are compared a batch at a time, and
all that is kept of the outcome is a byte for each record, so memory stays low when a huge session is copied.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from typing import NamedTuple

import msgspec

from cachefixctl.transcripts.calls import Call
from cachefixctl.transcripts.transcript import Transcript

BATCH_CALLS = 10_000

# The verdict on a record. A repeat is a further row of a call that its file has already shown.
OWNED, COPY, REPEAT = range(3)


class _Claim(NamedTuple):
    """A file's claim to a call. The lowest one is the original."""

    by_subagent: bool
    secondhand: bool
    at: float
    last_call: float  # a copy goes on after its original stops
    modified: float
    file: int
    part: int
    place: int


class _Record(msgspec.Struct, gc=False):
    claim: _Claim
    call: Call
    amended: bool = False  # the rows disagreed, so `call` may differ from what its owner holds

    def join(self, other: "_Record") -> None:
        if other.claim < self.claim:
            self.claim, self.call, other.call = other.claim, other.call, self.call
        self.absorb(other.call)
        self.amended = self.amended or other.amended

    def absorb(self, row: Call) -> None:
        self.amended = self.call.absorb(row) or self.amended


class Ownership:
    """Decides which of some transcripts owns each call."""

    def __init__(self, transcripts: Sequence[Transcript]) -> None:
        self._transcripts = transcripts
        self._verdicts = [
            [bytearray(len(part.listed_marks())) for part in each.packed] for each in transcripts
        ]
        self._amended: dict[tuple[int, int, int], bytes] = {}
        for marks in _repeated_marks([part.listed_marks() for each in transcripts for part in each.packed]):
            for record in _without_replays(_merged(self._records(marks))):
                *_, file, part, place = record.claim
                self._verdicts[file][part][place] = OWNED
                if record.amended:
                    self._amended[file, part, place] = msgspec.msgpack.encode(record.call)

    def walk(self, file: int) -> Iterator[tuple[Call, bool]]:
        """The calls of one transcript in its order, each once, and whether it owns them."""
        transcript, amended = self._transcripts[file], self._amended
        pending: dict[str, int] = {}
        last: Call | None = None
        for part, packed in enumerate(transcript.packed):
            calls, trailing = packed.unpack()
            for place, verdict in enumerate(self._verdicts[file][part]):
                call = calls[place]
                events = call.events | pending.pop(call.agent, 0) if pending else call.events
                if verdict == REPEAT:
                    pending[call.agent] = events
                    if last and last.message_id == call.message_id and last.request_id == call.request_id:
                        last.absorb(call)  # as `scan` would have, had the rows been in one part
                    continue
                if amended and (merged := amended.get((file, part, place))):
                    call = msgspec.msgpack.decode(merged, type=Call)
                call.events = events
                call.at = call.at or (last.at if last else transcript.modified)
                last = call
                yield call, verdict == OWNED
            for agent, events in trailing.items():
                pending[agent] = pending.get(agent, 0) | events

    def _records(self, marks: set[int]) -> Iterator[_Record]:
        """Each file's record of the calls that have these marks. Until it wins, a record is a copy."""
        for file, transcript in enumerate(self._transcripts):
            age = (max(each.last_call for each in transcript.packed), transcript.modified)
            records: dict[tuple[str, str, bool], _Record] = {}
            for part, packed in enumerate(transcript.packed):
                listed, verdicts = packed.listed_marks(), self._verdicts[file][part]
                if marks.isdisjoint(listed):
                    continue
                for place, call in compress(enumerate(packed.unpack()[0]), map(marks.__contains__, listed)):
                    key = (call.message_id, call.request_id, bool(call.agent))
                    if record := records.get(key):
                        verdicts[place] = REPEAT
                        record.absorb(call)
                        record.claim = record.claim._replace(at=record.call.at or math.inf)
                    else:
                        verdicts[place] = COPY
                        claim = _Claim(key[2], call.secondhand, call.at or math.inf, *age, file, part, place)
                        records[key] = _Record(claim, call)
            yield from records.values()


def _repeated_marks(parts: list[Sequence[int]]) -> Iterator[set[int]]:
    """In batches of neighbours, so that each batch needs few parts unpacked."""
    repeated = {first for first, second in pairwise(sorted(chain.from_iterable(parts))) if first == second}
    batch: set[int] = set()
    for marks in parts:
        if not repeated:
            break
        found = repeated.intersection(marks)
        repeated -= found
        batch |= found
        if len(batch) >= BATCH_CALLS or not repeated:
            yield batch
            batch = set()


def _merged(records: Iterable[_Record]) -> list[_Record]:
    by_request: dict[tuple[str, str], _Record] = {}
    by_file: dict[tuple[str, int], _Record] = {}
    unlabelled = []
    for record in records:
        call = record.call
        if not call.request_id:
            unlabelled.append(record)
            continue
        kept = by_request.setdefault((call.message_id, call.request_id), record)
        by_file.setdefault((call.message_id, record.claim.file), kept)
        if kept is not record:
            kept.join(record)
    merged = list(by_request.values())
    return merged + _placed(unlabelled, merged, by_file) if unlabelled else merged


def _placed(
    unlabelled: list[_Record], known: list[_Record], by_file: dict[tuple[str, int], _Record]
) -> list[_Record]:
    """Some gateways send no request id and reuse message ids, so across files a row's time must match too.

    Returns the records that matched no other.
    """
    by_time = {(each.call.message_id, at): each for each in known for at in each.call.row_times}
    new = []
    # The fullest record goes first, since it links the partial ones.
    for record in sorted(unlabelled, key=lambda each: (-len(set(each.call.row_times)), each.claim)):
        in_file = (record.call.message_id, record.claim.file)
        moments = [(record.call.message_id, at) for at in record.call.row_times]
        matches = (by_time[moment] for moment in moments if moment in by_time)
        kept = by_file.setdefault(in_file, next(matches, record))
        by_time.update(dict.fromkeys(moments, kept))
        if kept is record:
            new.append(record)
        else:
            kept.join(record)
    return new


def _without_replays(records: list[_Record]) -> list[_Record]:
    """A side question's transcript repeats the main thread's messages, under new request ids."""
    main = [each.call for each in records if not each.claim.by_subagent]
    anywhere = {call.message_id for call in main if call.request_id}
    in_session = {(call.message_id, call.session) for call in main}

    def is_replay(call: Call) -> bool:
        if call.request_id and call.message_id in anywhere:
            return True
        return (call.message_id, call.session) in in_session

    return [each for each in records if not (each.claim.by_subagent and is_replay(each.call))]
