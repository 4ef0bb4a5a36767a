"""The reports of `cost` and `quota`."""

import time
from collections.abc import Sequence

from cachefixctl.spending.bill import CostReport
from cachefixctl.spending.quota_weights import QuotaReport, Weight
from cachefixctl.term.figures import dollars
from cachefixctl.term.layout import bold, columns, counted
from cachefixctl.term.text import printable
from cachefixctl.views import usage
from cachefixd.accounting.reports import TelemetryReport, Totals

_KINDS = {
    "cache_read": "cache read",
    "cache_write_5m": "cache write, 5m",
    "cache_write_1h": "cache write, 1h",
    "input": "uncached input",
    "output": "output",
}
_NO_CALLS = "No calls {}. Try a longer --since, or `cachefixctl doctor` if Claude Code has been in use."


def cost_lines(report: CostReport, asked: float) -> list[str]:
    totals, period = report.totals, _period(report.since, asked)
    if not totals.calls:
        return _notes(_NO_CALLS.format(period))
    failed = f" ({totals.errors:,} failed)" if totals.errors else ""
    amount = _cost(totals)
    headline = f"{bold(amount[:1].upper() + amount[1:])} for {counted(totals.calls, 'call')}"
    groups = [
        (printable(name), f"{group.calls:,}", _share(group.hit_rate), _cost(group))
        for name, group in report.groups.items()
    ]
    kinds = [
        (label, f"{item.count:,}", "unpriced" if item.dollars is None else dollars(item.dollars))
        for kind, label in (_KINDS | {"web_searches": "web searches"}).items()
        if (item := report.kinds[kind]).count
    ]
    notes = [
        "On a subscription, dollars are list-price equivalents of quota, not charges."
        if report.subscriber
        else "Dollars are at list prices, or at those in your settings."
    ]
    if report.price_fault:
        notes.append(f"There are {report.price_fault}. Reinstall cachefix.")
    elif unpriced := totals.unpriced_models:
        notes.append(
            f"Unpriced, so left out of the dollars: {', '.join(unpriced)}. "
            'Add a [prices."MODEL"] table with `input` and `output` to the file that '
            "`cachefixctl config path` names."
        )
    return [
        f"{headline}{failed} {period}",
        *_table((report.by.upper(), "CALLS", "HIT RATE", "COST"), groups),
        *_table(("KIND", "COUNT", "COST"), kinds),
        "",
        *_notes(*notes),
    ]


def quota_lines(report: QuotaReport, asked: float) -> list[str]:
    period, weights = _period(report.since, asked), report.weights
    if not report.totals.calls:
        return _notes(_NO_CALLS.format(period))
    if not report.quota:
        return _notes(f"No call {period} reported a quota: only subscriptions do. Try `cachefixctl cost`.")
    telemetry = TelemetryReport(quota=report.quota, subscriber=report.subscriber, totals=report.totals)
    now = [bold(period.capitalize()), *columns(usage.rows(telemetry), indent=2)]
    evidence = f"{counted(weights.calls, 'usable call')}, over a rise of {weights.rise_percent:g}%"
    if all(weight.estimate is None for weight in weights.kinds.values()):
        advice = f"Weights: not enough data ({evidence} in the five-hour quota). Try a longer --since."
        return [*now, "", *_notes(advice)]
    rows = [_weight(label, weights.kinds[kind]) for kind, label in _KINDS.items()]
    model = printable(weights.model or "the main model")
    return [
        *now,
        "",
        bold(f"Estimated share of the five-hour quota per million tokens of {model}"),
        *_table(("KIND", "TOKENS", "WEIGHT", "95% INTERVAL", "IF AS PRICED"), [row for row in rows if row]),
        "",
        *_notes(
            f"From {evidence}.",
            "Other models count in proportion to their input price. Using the account elsewhere at the "
            "same time makes the weights look larger.",
        ),
    ]


def _weight(label: str, weight: Weight) -> tuple[str, ...]:
    if not weight.tokens:
        return ()
    estimate, low, high, as_priced = (
        "-" if value is None else f"{float(f'{value:.3g}'):g}%"
        for value in (weight.estimate, weight.low, weight.high, weight.by_list_price)
    )
    interval = "not enough data" if weight.estimate is None else f"{low} to {high}"
    return label, f"{weight.tokens:,}", estimate, interval, as_priced


def _period(since: float, asked: float) -> str:
    start = time.strftime("%Y-%m-%d %H:%M", time.localtime(since))
    return f"since {start}" + (" (older records are not kept)" if since > asked else "")


def _cost(totals: Totals) -> str:
    if totals.dollars is None:
        # Failed calls use no tokens, so they have no price to lack.
        return "unpriced" if totals.unpriced_models else "no charge"
    return ("at least " if totals.unpriced_models else "") + dollars(totals.dollars)


def _share(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    head = [bold(title) for title in titles]
    return ["", *columns([head, *rows], right=range(1, len(titles)))] if rows else []


def _notes(*sentences: str) -> list[str]:
    return columns([(printable(sentence),) for sentence in sentences])
