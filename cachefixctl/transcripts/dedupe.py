"""Counting each call once, however often it was written down.

Most calls appear in one place and stream straight through. The others are compared a batch at a time, and
all that is kept of the outcome is a byte for each record, so memory stays low when a huge session is copied.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, pairwise
from typing import NamedTuple

import msgspec

from cachefixctl.transcripts.calls import TranscriptCall
from cachefixctl.transcripts.transcript import Transcript

BATCH_CALLS = 10_000

# The verdict on a record. A repeat is a further row of a call that its file has already shown.
OWNED, COPY, REPEAT = range(3)


class _Claim(NamedTuple):
    """A file's claim to a call. The lowest one is the original."""

    by_subagent: bool
    copied: bool
    at: float
    last_call: float  # a copy goes on after its original stops
    modified: float
    file: int
    chunk: int
    place: int


class _Sighting(msgspec.Struct, gc=False):
    claim: _Claim
    call: TranscriptCall
    amended: bool = False  # the rows disagreed, so `call` may differ from what its owner holds

    def join(self, other: "_Sighting") -> None:
        if other.claim < self.claim:
            self.claim, self.call, other.call = other.claim, other.call, self.call
        self.merge(other.call)
        self.amended = self.amended or other.amended

    def merge(self, row: TranscriptCall) -> None:
        self.amended = self.call.merge(row) or self.amended


class Ownership:
    """Decides which of some transcripts owns each call."""

    def __init__(self, transcripts: Sequence[Transcript]) -> None:
        self._transcripts = transcripts
        self._verdicts = [
            [bytearray(len(chunk.listed_id_hashes())) for chunk in each.chunks] for each in transcripts
        ]
        self._amended: dict[tuple[int, int, int], bytes] = {}
        for id_hashes in _repeated_id_hashes(
            [chunk.listed_id_hashes() for each in transcripts for chunk in each.chunks]
        ):
            for record in _without_replays(_merged(self._records(id_hashes))):
                *_, file, chunk, place = record.claim
                self._verdicts[file][chunk][place] = OWNED
                if record.amended:
                    self._amended[file, chunk, place] = msgspec.msgpack.encode(record.call)

    def walk(self, file: int) -> Iterator[tuple[TranscriptCall, bool]]:
        """The calls of one transcript in its order, each once, and whether it owns them."""
        transcript, amended = self._transcripts[file], self._amended
        pending: dict[str, int] = {}
        last: TranscriptCall | None = None
        for chunk, packed in enumerate(transcript.chunks):
            calls, trailing = packed.unpack()
            for place, verdict in enumerate(self._verdicts[file][chunk]):
                call = calls[place]
                events = call.events | pending.pop(call.agent, 0) if pending else call.events
                if verdict == REPEAT:
                    pending[call.agent] = events
                    if last and last.message_id == call.message_id and last.request_id == call.request_id:
                        last.merge(call)  # as `scan` would have, had the rows been in one part
                    continue
                if amended and (merged := amended.get((file, chunk, place))):
                    call = msgspec.msgpack.decode(merged, type=TranscriptCall)
                call.events = events
                call.at = call.at or (last.at if last else transcript.modified)
                last = call
                yield call, verdict == OWNED
            for agent, events in trailing.items():
                pending[agent] = pending.get(agent, 0) | events

    def _records(self, id_hashes: set[int]) -> Iterator[_Sighting]:
        """Each file's record of the calls that have these marks. Until it wins, a record is a copy."""
        for file, transcript in enumerate(self._transcripts):
            age = (max(each.last_call for each in transcript.chunks), transcript.modified)
            records: dict[tuple[str, str, bool], _Sighting] = {}
            for chunk, packed in enumerate(transcript.chunks):
                listed, verdicts = packed.listed_id_hashes(), self._verdicts[file][chunk]
                if id_hashes.isdisjoint(listed):
                    continue
                for place, call in compress(
                    enumerate(packed.unpack()[0]), map(id_hashes.__contains__, listed)
                ):
                    key = (call.message_id, call.request_id, bool(call.agent))
                    if record := records.get(key):
                        verdicts[place] = REPEAT
                        record.merge(call)
                        record.claim = record.claim._replace(at=record.call.at or math.inf)
                    else:
                        verdicts[place] = COPY
                        claim = _Claim(key[2], call.copied, call.at or math.inf, *age, file, chunk, place)
                        records[key] = _Sighting(claim, call)
            yield from records.values()


def _repeated_id_hashes(chunks: list[Sequence[int]]) -> Iterator[set[int]]:
    """In batches of neighbours, so that each batch needs few parts unpacked."""
    repeated = {first for first, second in pairwise(sorted(chain.from_iterable(chunks))) if first == second}
    batch: set[int] = set()
    for id_hashes in chunks:
        if not repeated:
            break
        found = repeated.intersection(id_hashes)
        repeated -= found
        batch |= found
        if len(batch) >= BATCH_CALLS or not repeated:
            yield batch
            batch = set()


def _merged(records: Iterable[_Sighting]) -> list[_Sighting]:
    by_request: dict[tuple[str, str], _Sighting] = {}
    by_file: dict[tuple[str, int], _Sighting] = {}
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
    unlabelled: list[_Sighting], known: list[_Sighting], by_file: dict[tuple[str, int], _Sighting]
) -> list[_Sighting]:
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


def _without_replays(records: list[_Sighting]) -> list[_Sighting]:
    """A side question's transcript repeats the main thread's messages, under new request ids."""
    main = [each.call for each in records if not each.claim.by_subagent]
    anywhere = {call.message_id for call in main if call.request_id}
    in_session = {(call.message_id, call.session) for call in main}

    def is_replay(call: TranscriptCall) -> bool:
        if call.request_id and call.message_id in anywhere:
            return True
        return (call.message_id, call.session) in in_session

    return [each for each in records if not (each.claim.by_subagent and is_replay(each.call))]
