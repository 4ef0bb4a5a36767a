"""What the calls of a period cost, and on what."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from time import localtime, strftime

import msgspec

from cachefixd.accounting.calls import CallRecord
from cachefixd.accounting.reports import Totals
from cachefixd.accounting.totals import CallSpend
from cachefixd.api.money import Spend
from cachefixd.api.prices import MILLION, Prices

# Each takes a call, and the model of the part of it that is being charged.
GROUPINGS: dict[str, Callable[[CallRecord, str | None], str | None]] = {
    "model": lambda record, model: model,
    "thread": lambda record, model: record.thread,
    "session": lambda record, model: record.session_id,
    "day": lambda record, model: strftime("%Y-%m-%d", localtime(record.started)),
}


class LineItem(msgspec.Struct):
    count: int
    dollars: float | None  # without unpriced models


class CostReport(msgspec.Struct, kw_only=True):
    since: float
    by: str
    subscriber: bool  # if so, dollars are list-price equivalents of quota
    totals: Totals
    kinds: dict[str, LineItem]  # tokens of each kind, and web searches
    groups: dict[str, Totals]
    price_fault: str | None


def cost_report(records: Iterable[CallRecord], prices: Prices, by: str, since: float) -> CostReport:
    key, subscriber, whole = GROUPINGS[by], False, CallSpend()
    groups: defaultdict[str, CallSpend] = defaultdict(CallSpend)
    for record in records:
        subscriber = subscriber or record.subscriber
        whole.add(record, prices)
        groups[key(record, record.model) or "unknown"].count(record)
        for model, usage in record.billed():
            groups[key(record, model) or "unknown"].charge_model(model, usage, prices)
    order = sorted(groups, key=None if by == "day" else lambda name: -(groups[name].dollars or 0))
    return CostReport(
        since=since,
        by=by,
        subscriber=subscriber,
        totals=whole.totals(),
        kinds=_line_items(whole),
        groups={name: groups[name].totals() for name in order},
        price_fault=prices.fault,
    )


def _line_items(spend: Spend) -> dict[str, LineItem]:
    kinds = {
        "input": (spend.input, spend.input_cost),
        "output": (spend.output, spend.output_cost),
        "cache_read": (spend.cache_read, spend.read_cost),
        "cache_write_5m": (spend.cache_write - spend.cache_write_1h, spend.write_5m_cost),
        "cache_write_1h": (spend.cache_write_1h, spend.write_1h_cost),
        "web_searches": (spend.web_searches, spend.search_cost),
    }
    return {
        kind: LineItem(count, cost / MILLION if spend.priced else None)
        for kind, (count, cost) in kinds.items()
    }
