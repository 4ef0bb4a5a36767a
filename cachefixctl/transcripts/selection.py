"""The calls that a report is about. Every view starts from one `Selection`, which is why they agree."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import date, datetime, time, tzinfo
from functools import cached_property
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cachefixctl.transcripts.money import Bill, rates_of, rounded, waste
from cachefixctl.transcripts.threads import CallBucket, Thread, Transition
from cachefixd.api.prices import Prices

Key = TypeVar("Key", bound=Hashable)


class Filters(Struct, kw_only=True):
    since: date | None = None
    until: date | None = None  # inclusive
    zone: tzinfo | None = None  # None is the machine's
    project: str | None = None
    last: int = 0
    min_calls: int = 1
    subagents: bool = True


class Selection:
    def __init__(self, threads: list[Thread], filters: Filters, prices: Prices) -> None:
        self.everything, self.filters, self.prices = threads, filters, prices
        sessions: dict[str, list[Thread]] = defaultdict(list)
        for thread in _within(threads, filters):
            sessions[thread.session].append(thread)
        kept = sorted(
            (_last_call(members), name)
            for name, members in sessions.items()
            if filters.min_calls <= 1 or len(contexts(members)) >= filters.min_calls
        )
        # Oldest last call first. Within a session, its main threads come first.
        self.sessions = {name: sessions[name] for _, name in kept[-filters.last :]}
        for members in self.sessions.values():
            if len(members) > 1:
                members.sort(key=lambda thread: (bool(thread.agent), thread.buckets[0].at))
        self.threads = [thread for members in self.sessions.values() for thread in members]
        self.main = [thread for thread in self.threads if not thread.agent]

    def narrowed(self, since: date | None, until: date | None) -> "Selection":
        return Selection(self.threads, Filters(since=since, until=until, zone=self.filters.zone), self.prices)

    def bills(self, key: Callable[[Thread, CallBucket | Transition], Key]) -> dict[Key, Bill]:
        bills: dict[Key, Bill] = defaultdict(Bill)
        prices = self.prices
        for thread in self.threads:
            for bucket in thread.buckets:
                bills[key(thread, bucket)].add(bucket, len(bucket.times), rates_of(prices, bucket))
            for transition in thread.transitions:
                if transition.cause:
                    bills[key(thread, transition)].add_miss(transition, rates_of(prices, transition))
        return dict(bills)

    @cached_property
    def total(self) -> Bill:
        return self.bills(lambda thread, item: None).get(None, Bill())

    def unpriced_models(self) -> list[str]:
        if not self.total.unpriced_tokens:
            return []
        models = {bucket.model for bucket in buckets(self.threads)}
        return sorted(model for model in models if self.prices.rates(model) is None)

    def breaks(self) -> list[tuple[Thread, Transition]]:
        return [
            (thread, transition)
            for thread in self.threads
            for transition in thread.transitions
            if transition.cause
        ]

    def wasted(self, transitions: list[Transition]) -> float | None:
        amounts = [
            waste(transition, rates)
            for transition in transitions
            if (rates := rates_of(self.prices, transition))
        ]
        return rounded(sum(amounts)) if amounts or not transitions else None

    def day(self, at: float) -> date:
        return datetime.fromtimestamp(at, self.filters.zone).date()

    def moment(self, at: float) -> str:
        return datetime.fromtimestamp(at).astimezone(self.filters.zone).isoformat(timespec="seconds")

    def period(self) -> tuple[date, date] | None:
        times = [bucket.at for bucket in buckets(self.threads)]
        return (self.day(min(times)), self.day(max(times))) if times else None


def buckets(threads: Iterable[Thread]) -> Iterator[CallBucket]:
    return (bucket for thread in threads for bucket in thread.buckets)


def contexts(threads: Iterable[Thread]) -> list[int]:
    sizes: list[int] = []
    for bucket in buckets(threads):
        sizes += bucket.contexts
    return sizes


def percentile(ordered: list[int], share: float) -> int | None:
    """The nearest-rank percentile, which is always a value that occurred."""
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else None


def median(values: Iterable[int]) -> int | None:
    return percentile(sorted(values), 0.5)


def ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 6) if whole and part is not None else None


def _last_call(threads: list[Thread]) -> float:
    return max([max(bucket.times) for thread in threads for bucket in thread.buckets if bucket.times])


def _within(threads: list[Thread], filters: Filters) -> Iterator[Thread]:
    start = (
        datetime.combine(filters.since, time.min, filters.zone).timestamp() if filters.since else -math.inf
    )
    last_moment = time.max.replace(fold=1)  # where clocks go back at midnight, the later of the two
    end = (
        datetime.combine(filters.until, last_moment, filters.zone).timestamp() if filters.until else math.inf
    )
    wanted = _slug(filters.project) if filters.project else None
    for thread in threads:
        if (thread.agent and not filters.subagents) or (wanted and wanted not in _slug(thread.project)):
            continue
        if filters.since or filters.until:
            opening, ending = thread.first_call, thread.final_pause
            thread = replace(
                thread,
                buckets=[each for each in thread.buckets if start <= each.at <= end],
                transitions=[each for each in thread.transitions if start <= each.at <= end],
                first_call=opening if opening and start <= opening.at <= end else None,
                final_pause=ending if ending and start <= ending.at <= end else None,
            )
        if thread.buckets:
            yield thread


def _slug(text: str) -> str:
    """The client names a project's folder after its path, with a dash for all but letters and digits."""
    return re.sub(r"[^a-z0-9]", "-", text.lower())
