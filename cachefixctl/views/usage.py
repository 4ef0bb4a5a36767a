"""Quota, cache and cost, as `status`, `stats` and `top` show them."""

import time

from cachefixctl.term.figures import dollars, span
from cachefixctl.term.layout import counted, styled
from cachefixctl.term.text import printable
from cachefixd.accounting.reports import TelemetryReport, Totals
from cachefixd.api.quota import Window, percent

_BAR_CELLS = 20


def rows(telemetry: TelemetryReport) -> list[tuple[str, str]]:
    totals = telemetry.totals
    found = [("" if index else "Quota", line) for index, line in enumerate(_quota(telemetry))]
    found.append(("Cache", _cache(totals)))
    if totals.dollars is not None or totals.unpriced_models:
        found.append(("Cost", _cost(totals, telemetry.subscriber)))
    return found


def _quota(telemetry: TelemetryReport) -> list[str]:
    quota = telemetry.quota
    if not quota:
        return ["none reported" if telemetry.totals.calls else "not seen yet"]
    lines = [_window(name, window) for name, window in quota.windows().items()]
    if quota.overage_in_use:
        lines.append(styled("extra usage is being billed", "yellow"))
    return lines or [printable(quota.status)]


def _window(label: str, window: Window) -> str:
    left = window.resets_at - time.time()
    if window.resets_at and left <= 0:
        return f"{label} has reset since the last call"
    used = window.utilization
    if used is None:
        return f"{label} {printable(window.status or 'unknown')}"
    filled = min(round(used * _BAR_CELLS), _BAR_CELLS)
    colour = "red" if used >= 0.9 else "yellow" if used >= 0.75 else "green"
    bar = styled("█" * filled, colour) + styled("░" * (_BAR_CELLS - filled), "dim")
    reset = f", resets in {span(left)}" if left > 0 else ""
    return f"{label} {bar} {percent(used):>3}%{reset}"


def _cache(totals: Totals) -> str:
    if not totals.calls:
        return "no calls yet"
    calls = counted(totals.calls, "call") + (f", {totals.errors:,} failed" if totals.errors else "")
    return calls if totals.hit_rate is None else f"{totals.hit_rate:.1%} hit rate over {calls}"


def _cost(totals: Totals, subscriber: bool) -> str:
    parts = []
    if totals.dollars is not None:
        basis = "list-price equivalent of quota" if subscriber else "at list prices"
        parts.append(f"{dollars(totals.dollars)} {basis}")
    if totals.unpriced_models:
        parts.append(f"unpriced: {printable(', '.join(totals.unpriced_models))}")
    return "; ".join(parts)
