"""Everything that the daemon has counted since it started."""

import time

import msgspec

from cachefixctl.term.figures import dollars, span
from cachefixctl.term.layout import bold, columns
from cachefixctl.views import savings, usage
from cachefixd.app.control.reports import Stats

_TOKENS = {
    "cache_read": "read from the cache",
    "cache_write": "written to the cache",
    "input": "uncached input",
    "output": "output",
}
_PING_MONEY = ("spent_microdollars", "saved_microdollars")


def lines(stats: Stats) -> list[str]:
    totals = stats.telemetry.totals
    found = [
        bold(f"Since the daemon started, {span(time.time() - stats.started)} ago"),
        *columns([*usage.rows(stats.telemetry), *savings.rows(stats), *_pings(stats)], indent=2),
        *savings.tables(stats),
    ]
    sections = {
        "Tokens": {label: getattr(totals, kind) for kind, label in _TOKENS.items()},
        "Server": msgspec.structs.asdict(stats.server),
        "Pipeline": stats.pipeline.counters,
        **{each.name: each.counters for each in stats.extensions},
    }
    for title, counters in sections.items():
        shown = {name: count for name, count in counters.items() if count and name not in _PING_MONEY}
        if rows := [(f"{count:>13,}", name) for name, count in shown.items()]:
            found += ["", bold(title), *columns(rows, right={0}, indent=2)]
    return found


def _pings(stats: Stats) -> list[tuple[str, str]]:
    counters = {each.name: each.counters for each in stats.extensions}.get("keep-alive", {})
    if not counters.get("pings"):
        return []
    spent, saved = (counters[name] / 1e6 for name in _PING_MONEY)
    amounts = f"{dollars(spent)} spent, {dollars(saved)} saved, estimated"
    return [("Keep-alive", f"{amounts}; net {dollars(saved - spent)}")]
