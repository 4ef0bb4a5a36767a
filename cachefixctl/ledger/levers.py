"""What each habit or setting would have saved, at each call's own prices.

A `replayed` figure plays the user's own pauses under the other setting, losses included, so it can be
negative. A `ceiling` assumes that the waste could all be avoided for nothing.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cachefixctl.term.figures import tokens as compact
from cachefixctl.term.layout import counted
from cachefixctl.transcripts.calls import EFFORT_EVENTS, HOOK_CONTEXT, PREFIX_EVENTS, USER_TURN
from cachefixctl.transcripts.misses import FIVE_MINUTES, HOUR
from cachefixctl.transcripts.money import rates_of, waste
from cachefixctl.transcripts.selection import Selection, stretches
from cachefixctl.transcripts.threads import Step, Stretch, Thread
from cachefixd.accounting.pauses import hour_gain
from cachefixd.accounting.ping_policy import MARGIN_SECONDS
from cachefixd.api.prices import MILLION, Rates

PING_LIMITS = (1, 2, 3, 4, 6, 9, 12, 18)
# What a request for short answers took off one user's output, in Lastro's measurements.
TERSE_SHARE = 0.08

_MISSES = {
    "idle-expiry": (
        "Avoid rebuilds after a pause",
        "Before a break, ask for a handoff and /clear: `cachefixctl hooks install`",
    ),
    "model-switch": (
        "Keep one model in a session",
        "Choose /model at the start, or /clear before you switch",
    ),
    "resume": ("Resume less", "Start afresh from a handoff, or repair resumes: `cachefixctl setup`"),
    "effort-change": ("Keep one effort level in a session", "Choose /effort at the start"),
    "prefix-change": (
        "Keep tools and instructions steady",
        "Update Claude Code, or pin them: `cachefixctl setup`",
    ),
    "hook-context": (
        "Quieten prompt hooks (a correlation)",
        "Let UserPromptSubmit hooks add context only when they have news",
    ),
    "unexplained": (
        "Find the unexplained breaks",
        "`cachefixctl ledger rewrites`; behind the daemon, `cachefixctl why`",
    ),
}


class Lever(NamedTuple):
    name: str
    title: str
    action: str
    basis: Literal["replayed", "ceiling", "estimate"]
    usd: float
    events: int
    tokens: int


def rank(selection: Selection, cap: int) -> list[Lever]:
    """Best first. They overlap, so their sum means nothing."""
    main = _Priced.of(selection, selection.main)
    subagents = _Priced.of(selection, [thread for thread in selection.threads if thread.agent])
    levers = [
        _cap(main, cap),
        *_misses(main),
        *_lifetimes(main, "", "", "promptCacheTtl"),
        *_lifetimes(subagents, "subagent-", " for subagents", "subagentPromptCacheTtl"),
        _keep_alive(main),
        _skills(selection),
        _terse(main),
    ]
    return sorted(levers, key=lambda lever: -lever.usd)


class _Priced(NamedTuple):
    stretches: list[tuple[Stretch, Rates]]
    steps: list[tuple[Step, Rates]]
    endings: list[tuple[Step, Rates]]

    @classmethod
    def of(cls, selection: Selection, threads: list[Thread]) -> "_Priced":
        prices = selection.prices

        def priced(steps: Iterable[Step]) -> list[tuple[Step, Rates]]:
            return [(step, rates) for step in steps if (rates := rates_of(prices, step))]

        return cls(
            [(stretch, rates) for stretch in stretches(threads) if (rates := rates_of(prices, stretch))],
            priced(step for thread in threads for step in thread.steps),
            priced(thread.ending for thread in threads if thread.ending),
        )


def _cap(main: _Priced, cap: int) -> Lever:
    calls, tokens, cost = 0, 0, 0.0
    for stretch, rates in main.stretches:
        if over := [size for size in stretch.contexts if size > cap]:
            excess = sum(over) - cap * len(over)
            calls, tokens, cost = calls + len(over), tokens + excess, cost + excess * rates.cache_read
    action = f'/clear between tasks, or "autoCompactWindow": {max(cap, 100_000)} in settings.json'
    return Lever(
        "context-cap", f"Cap context at {compact(cap)}", action, "ceiling", cost / MILLION, calls, tokens
    )


def cause(step: Step) -> str | None:
    """The lever that a break belongs to. None if the context shrank, which is worth its rewrite."""
    if step.kind == "ttl":
        return "idle-expiry"
    if step.kind == "resume":
        return "model-switch" if step.switched_model else "resume"
    if step.kind in ("compact", "prune", None):
        return None
    if step.events & EFFORT_EVENTS:
        return "effort-change"
    if step.events & PREFIX_EVENTS or step.kind not in ("cold", "partial"):
        return "prefix-change"
    return "hook-context" if step.events & HOOK_CONTEXT and step.events & USER_TURN else "unexplained"


def _misses(main: _Priced) -> Iterator[Lever]:
    caused = [(cause(step), step, rates) for step, rates in main.steps if step.kind]
    for name, (title, action) in _MISSES.items():
        own = [(step, rates) for found, step, rates in caused if found == name]
        usd, lost = sum(waste(*each) for each in own), sum(step.lost for step, _ in own)
        yield Lever(name, title, action, "ceiling", usd, len(own), lost)


def _lifetimes(side: _Priced, prefix: str, whose: str, setting: str) -> Iterator[Lever]:
    # Each switch is replayed on the calls that had the other lifetime.
    to_hour = to_short = 0.0
    for stretch, rates in side.stretches:
        to_hour += hour_gain(rates, 0, stretch.cache_write - stretch.cache_write_1h)
        to_short -= hour_gain(rates, 0, stretch.cache_write_1h)
    pauses = [
        (step, rates) for step, rates in side.steps if FIVE_MINUTES < step.gap <= HOUR and step.same_prefix
    ]

    # A rescued token is read rather than written, so it is also spared the premium.
    rescued = [(step.lost, rates) for step, rates in pauses if step.ttl == FIVE_MINUTES]
    to_hour += sum(hour_gain(rates, tokens, -tokens) for tokens, rates in rescued)
    expired = [(step.cache_read, rates) for step, rates in pauses if step.ttl == HOUR]
    to_short -= sum(hour_gain(rates, tokens, 0) for tokens, rates in expired)
    for ttl, words, net, affected in (
        ("1h", "one-hour", to_hour, rescued),
        ("5m", "five-minute", to_short, expired),
    ):
        title, action = (
            f"Use the {words} cache{whose}",
            f'"{setting}": "{ttl}" in Claude Code\'s settings.json',
        )
        tokens = sum(tokens for tokens, _ in affected)
        yield Lever(f"{prefix}ttl-{ttl}", title, action, "replayed", net, len(affected), tokens)


def _keep_alive(main: _Priced) -> Lever:
    """Nobody knows whether the user will return, so every pause pays, the one after the last call too."""
    pauses = []
    for step, rates in (*main.steps, *main.endings):
        interval = step.ttl - MARGIN_SECONDS
        if step.gap > interval:
            needed = (step.gap - step.ttl) / interval
            lost = step.lost if step.gap > step.ttl and step.same_prefix else 0
            ping = step.previous_cached * rates.cache_read / MILLION
            pauses.append((step.gap / interval, needed, ping, lost and waste(step, rates), lost))

    def replay(limit: int) -> Lever:
        spent = sum(int(min(due, limit)) * ping for due, _, ping, _, _ in pauses)
        bridged = [(saved, lost) for _, needed, _, saved, lost in pauses if lost and needed <= limit]
        net, tokens = sum(saved for saved, _ in bridged) - spent, sum(lost for _, lost in bridged)
        title = f"Keep the cache alive for up to {counted(limit, 'ping')}"
        action = "`cachefixctl enable keep-alive` (API keys only)"
        return Lever("keep-alive", title, action, "replayed", net, len(bridged), tokens)

    return max(map(replay, PING_LIMITS), key=lambda lever: lever.usd)


def _skills(selection: Selection) -> Lever:
    calls, tokens, cost = 0, 0, 0.0
    for thread in selection.main:
        for stretch in thread.stretches if thread.skill_tokens else ():
            if rates := rates_of(selection.prices, stretch):
                listed = thread.skill_tokens * len(stretch.times)
                calls, tokens, cost = (
                    calls + len(stretch.times),
                    tokens + listed,
                    cost + listed * rates.cache_read,
                )
    action = 'Switch them off under "skillOverrides" in settings.json'
    return Lever(
        "hidden-skills", "Hide skills that you never use", action, "ceiling", cost / MILLION, calls, tokens
    )


def _terse(main: _Priced) -> Lever:
    calls = sum(len(stretch.times) for stretch, _ in main.stretches)
    tokens = int(TERSE_SHARE * sum(stretch.output for stretch, _ in main.stretches))
    usd = TERSE_SHARE * sum(stretch.output * rates.output for stretch, rates in main.stretches) / MILLION
    action = f"Ask for them in CLAUDE.md; assumes {TERSE_SHARE:.0%} less output"
    return Lever("terse-output", "Get shorter answers", action, "estimate", usd, calls, tokens)
