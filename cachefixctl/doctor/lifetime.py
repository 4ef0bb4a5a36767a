"""Whether Claude Code's own setting for the cache's lifetime would have saved this user money."""

import time
from collections.abc import Iterator
from pathlib import Path

from cachefixctl.claude_code.settings import Chain, settings_path
from cachefixctl.doctor.findings import Finding, advice
from cachefixctl.term.figures import dollars
from cachefixctl.term.layout import counted
from cachefixd.accounting.calls import CallRecord, calls_since
from cachefixd.accounting.pauses import Comparison, compare
from cachefixd.accounting.totals import CallSpend
from cachefixd.api.prices import Prices
from cachefixd.base import paths
from cachefixd.settings.load import load

DAYS = 14
# Less than this is one odd afternoon, or not worth an edit.
MIN_CALLS = 30
MIN_SHARE = 0.05

_SETTINGS = {"main": ("promptCacheTtl", "conversations"), "subagent": ("subagentPromptCacheTtl", "subagents")}


def cache_lifetime() -> Iterator[Finding]:
    records = list(calls_since(paths.state_dir(), time.time() - DAYS * 86400))
    if not records:
        return
    chosen = Chain.read(Path.cwd())
    subscriber = records[-1].subscriber
    prices = Prices(load().prices)
    sides = compare(records, prices)
    _allow_for_pings(sides["main"], records, prices)
    for thread, side in sides.items():
        setting, noun = _SETTINGS[thread]
        better = _better_lifetime(side)
        # A subscription gets one hour by itself, and five minutes only where the client insists.
        if not better or chosen.value(setting) == better or (subscriber and thread == "main"):
            continue
        saving = dollars(abs(side.gain)) + (" of quota at list prices" if subscriber else "")
        yield advice(
            f"A {better} cache for {noun} would have saved an estimated {saving}"
            f" ({abs(side.gain) / side.dollars:.0%}) in the last {DAYS} days, which had"
            f" {counted(side.pauses, 'pause')} of 5 to 60 minutes in {counted(side.calls, 'call')}.",
            f'Set "{setting}": "{better}" in {settings_path()}. Claude Code 2.1.223 and older have only'
            f" ENABLE_PROMPT_CACHING_1H, which should be {'1' if better == '1h' else 'unset'}.",
        )


def _allow_for_pings(side: Comparison, records: list[CallRecord], prices: Prices) -> None:
    """Where keep-alive bridged a five-minute entry's pause, an hour saves the pings and not a miss."""
    pings = [each for each in records if each.thread == "keep-alive"]
    if not pings or side.written_1h > side.written_5m:
        return
    spent = CallSpend()
    for ping in pings:
        spent.add(ping, prices)
    unpinged = compare((each for each in records if each.thread != "keep-alive"), prices)["main"]
    side.gain = unpinged.gain + (spent.dollars or 0)
    side.dollars += spent.dollars or 0


def _better_lifetime(side: Comparison) -> str | None:
    """None where the one that was mostly in force is as good."""
    if side.calls < MIN_CALLS or abs(side.gain) <= MIN_SHARE * side.dollars:
        return None
    used = "1h" if side.written_1h > side.written_5m else "5m"
    better = "1h" if side.gain > 0 else "5m"
    return better if better != used else None
