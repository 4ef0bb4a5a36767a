"""Calls rolled up by thread, so that a report handles a tenth as many things as there were calls."""

import math
from collections.abc import Sequence

from msgspec import Struct

from cachefixctl.transcripts.calls import BIT, COMPACTION, UNNAMED_AGENT, USER_TURN, Tokens, TranscriptCall
from cachefixctl.transcripts.dedupe import Ownership
from cachefixctl.transcripts.misses import FIVE_MINUTES, HOUR, SHRUNK, SMALLEST_MISS, classify, lost_tokens
from cachefixctl.transcripts.transcript import Transcript

# Raise this with any change to what is derived here or in `dedupe` and `breaks`: the index then redoes it.
SUMMARY_VERSION = 2

# Every time zone's midnight falls on a quarter of an hour, and every price tier starts on a band's edge.
QUARTER_HOUR = 900
BAND = 100_000
SHORTEST_PAUSE = 120
# A context that collapses from this size was compacted, even if no row says so.
LARGE_CONTEXT = 100_000


class CallBucket(Tokens, array_like=True, gc=False):
    """Consecutive calls that share a day in every time zone, a price and a client version."""

    at: float
    version: str
    number: int  # of the first call, within its thread
    times: list[float]  # both lists are empty for an advisor, whose passes are not calls
    contexts: list[int]
    pairs: dict[int, int]  # calls that could have been breaks, by the events that preceded them
    compactions: int


class Transition(Tokens, array_like=True, gc=False):
    """A call that came after a pause, or that broke the cache."""

    at: float
    version: str
    number: int
    gap: float
    ttl: int
    previous_context: int
    previous_cached: int
    switched_model: bool
    events: int
    missed: int
    cause: str | None  # the class of the break, if it was one

    @property
    def reshaped(self) -> bool:
        """Whether the user's own doing made the old entry useless."""
        shrunk = self.events & COMPACTION or self.context < SHRUNK * self.previous_context
        return bool(shrunk) or self.switched_model

    @property
    def same_prefix(self) -> bool:
        """Whether an entry that was still alive would have served this call."""
        return self.cause in (None, "ttl") and not self.reshaped


class FirstCall(Struct, array_like=True, gc=False):
    """A call that had no history behind it."""

    at: float
    version: str
    entrypoint: str
    cache_read: int
    cache_write: int
    attached_tokens: int


class Thread(Struct, array_like=True, gc=False):
    session: str
    agent: str
    project: str
    path: str
    folder: str  # the working directory; `projects.settle_folders` makes it the project's
    skill_tokens: int = 0
    first_call: FirstCall | None = None
    buckets: list[CallBucket] = []
    transitions: list[Transition] = []
    final_pause: Transition | None = None  # the endless pause after the last call


def summarise(transcripts: Sequence[Transcript]) -> list[Thread]:
    """`transcripts` must include every one that shares a call with any of them."""
    ownership = Ownership(transcripts)
    threads = []
    for file, transcript in enumerate(transcripts):
        builders: dict[str, _ThreadBuilder] = {}
        for call, owned in ownership.walk(file):
            if not (builder := builders.get(call.agent)):
                builder = builders[call.agent] = _ThreadBuilder(transcript)
            builder.add(call, owned)
        threads += [thread for builder in builders.values() for thread in builder.finish()]
    return threads


class _ThreadBuilder:
    """Follows one agent through one file. A copied call is not counted, but the next is compared with it."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.threads: list[Thread] = []
        self.before: TranscriptCall | None = None
        self.ttl = FIVE_MINUTES
        self.number = 0
        self.key: object = None
        self.bucket: CallBucket

    def add(self, call: TranscriptCall, owned: bool) -> None:
        if owned:
            self._count(call)
            if self.before and call.context and call.agent != UNNAMED_AGENT:
                self._compare(self.before, call)
        if call.context:
            self.before = call
            if call.cache_write:
                self.ttl = HOUR if call.cache_write_1h * 2 > call.cache_write else FIVE_MINUTES

    def _count(self, call: TranscriptCall) -> None:
        self.number += 1
        key = (
            call.at // QUARTER_HOUR,
            (call.context - 1) // BAND,
            call.model,
            call.speed,
            call.inference_geo,
            call.version,
            call.session,
        )
        if key == self.key:
            bucket = self.bucket
            bucket.input += call.input
            bucket.output += call.output
            bucket.cache_read += call.cache_read
            bucket.cache_write += call.cache_write
            bucket.cache_write_1h += call.cache_write_1h
            bucket.web_searches += call.web_searches
        else:
            if not self.threads or self.threads[-1].session != call.session:
                self._begin(call)
            self.key = key
            bucket = self.bucket = self._new_bucket(call, call)
        bucket.times.append(call.at)
        bucket.contexts.append(call.context)
        for extra in call.extras:
            self._new_bucket(extra, call)

    def _begin(self, call: TranscriptCall) -> None:
        transcript = self.transcript
        thread = Thread(call.session, call.agent, transcript.project, transcript.path, transcript.cwd())
        if not call.agent:
            thread.skill_tokens, attached = transcript.injected_tokens()
            if not self.before:
                read, write = call.first_read, call.cache_write
                thread.first_call = FirstCall(call.at, call.version, call.entrypoint, read, write, attached)
        self.threads.append(thread)
        self.number = 1

    def _new_bucket(self, tokens: Tokens, call: TranscriptCall) -> CallBucket:
        bucket = CallBucket(*tokens.counters(), call.at, call.version, self.number, [], [], {}, 0)
        self.threads[-1].buckets.append(bucket)
        return bucket

    def _compare(self, before: TranscriptCall, call: TranscriptCall) -> None:
        if call.is_same_call(before):
            return  # two records of one call, of which only one had a request id
        events = call.events if before.used_tool else call.events | USER_TURN
        if call.effort != before.effort and call.effort and before.effort:
            events |= BIT["effort_change"]
        if before.context >= SMALLEST_MISS:
            pairs = self.bucket.pairs
            pairs[events] = pairs.get(events, 0) + 1
        if events & COMPACTION or (before.context > LARGE_CONTEXT and call.context < SHRUNK * before.context):
            self.bucket.compactions += 1
        gap = call.at - before.at
        if gap >= SHORTEST_PAUSE or before.cached - call.first_read > SMALLEST_MISS:
            missed = lost_tokens(before, call)
            kind = classify(before, call, missed, self.ttl, events)
            if kind or gap >= SHORTEST_PAUSE:
                self.threads[-1].transitions.append(
                    self._transition(before, call, max(gap, 0), events, missed, kind)
                )

    def _transition(
        self,
        before: TranscriptCall,
        call: TranscriptCall,
        gap: float,
        events: int,
        missed: int,
        kind: str | None,
    ) -> Transition:
        transition = Transition(
            *call.counters(),
            at=call.at,
            version=call.version,
            number=self.number,
            gap=gap,
            ttl=self.ttl,
            previous_context=before.context,
            previous_cached=before.cached,
            switched_model=call.model != before.model or call.miss_reason == "model_changed",
            events=events,
            missed=missed,
            cause=kind,
        )
        transition.cache_read = call.first_read
        return transition

    def finish(self) -> list[Thread]:
        if self.threads and self.before and not self.before.agent:
            self.threads[-1].final_pause = self._transition(self.before, self.before, math.inf, 0, 0, None)
        return self.threads
