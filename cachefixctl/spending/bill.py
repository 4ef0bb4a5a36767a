"""What a stretch of calls cost, and on what."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from time import localtime, strftime

import msgspec

from cachefixd.accounting.calls import CallRecord
from cachefixd.accounting.totals import Totals
from cachefixd.api.prices import MILLION, WEB_SEARCH_DOLLARS, Prices, Rates, token_counts

# Each takes a call, and the model of the part of it that is being charged.
GROUPINGS: dict[str, Callable[[CallRecord, str | None], str | None]] = {
    "model": lambda record, model: model,
    "thread": lambda record, model: record.thread,
    "session": lambda record, model: record.session_id,
    "day": lambda record, model: strftime("%Y-%m-%d", localtime(record.started)),
}


class Item(msgspec.Struct):
    count: int = 0
    dollars: float | None = None  # without unpriced models


class Bill(msgspec.Struct, kw_only=True):
    subscriber: bool  # if so, dollars are list-price equivalents of quota
    totals: Totals
    kinds: dict[str, Item]  # tokens of each kind, and web searches
    groups: dict[str, Totals]


def bill(records: Iterable[CallRecord], prices: Prices, by: str = "model") -> Bill:
    key, subscriber, totals = GROUPINGS[by], False, Totals()
    groups: defaultdict[str, Totals] = defaultdict(Totals)
    counts: defaultdict[Rates | None, list[tuple[int, ...]]] = defaultdict(list)
    for record in records:
        subscriber = subscriber or record.subscriber
        totals.count(record)
        groups[key(record, record.model) or "unknown"].count(record)
        for model, usage in record.billed():
            rates = prices.rates_for(model, usage)
            dollars = rates.cost(usage) if rates else None
            totals.charge(model, usage, dollars)
            groups[key(record, model) or "unknown"].charge(model, usage, dollars)
            counts[rates].append((*token_counts(usage), usage.web_searches))
    order = sorted(groups, key=None if by == "day" else lambda name: -(groups[name].dollars or 0))
    return Bill(
        subscriber=subscriber,
        totals=totals,
        kinds=_kinds(counts),
        groups={name: groups[name] for name in order},
    )


def _kinds(counts: dict[Rates | None, list[tuple[int, ...]]]) -> dict[str, Item]:
    kinds = {kind: Item() for kind in (*Rates._fields, "web_searches")}
    for rates, rows in counts.items():
        each = [*(rate / MILLION for rate in rates), WEB_SEARCH_DOLLARS] if rates else None
        for index, (item, column) in enumerate(zip(kinds.values(), zip(*rows, strict=True), strict=True)):
            item.count += sum(column)
            if each:
                item.dollars = (item.dollars or 0) + sum(column) * each[index]
    return kinds
