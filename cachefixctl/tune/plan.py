"""Choosing the changes that pay. Each is priced on top of those before it, so the savings add up."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from cachefixctl.context import parts
from cachefixctl.context.breakdown import Breakdown, Part
from cachefixctl.context.history import ContextHistory, of_selection
from cachefixctl.context.parts import Item
from cachefixctl.transcripts.history import select
from cachefixctl.transcripts.selection import Filters, Selection, buckets
from cachefixctl.tune import changes
from cachefixctl.tune.changes import Change
from cachefixctl.tune.proxy import ProxyAdvice, weigh_proxy
from cachefixctl.tune.situation import Situation, project_folder
from cachefixctl.whatif.levers import WINDOWS, removable, windows
from cachefixctl.whatif.offers import DAY, FEWEST_DAYS, FEWEST_SESSIONS
from cachefixctl.whatif.replay import Replay, Saving

DAYS_IN_A_MONTH = 30.4
# Fewer sessions than it takes to call an item unused can still show what a window or a lifetime does.
FEWEST_LONG_SESSIONS, MANY_CALLS = 10, 1_000
# An instruction file or a hook's output is named from this share of the bill.
NAMED_SHARE = 0.005
EDITABLE = (parts.INSTRUCTIONS, parts.MEMORY, parts.HOOK)
LARGE_FILE_TOKENS = 2_500


class Priced(NamedTuple):
    change: Change
    saving: Saving


@dataclass
class Plan:
    history: ContextHistory
    situation: Situation
    wanted_project: str | None
    bill: float
    days: float
    windows: dict[int, Saving]  # each alone, against the recorded bill
    recommended: list[Priced] = field(default_factory=list)
    total: Saving | None = None  # of the recommended ones together
    blocked: list[Priced] = field(default_factory=list)  # they would pay, but have an obstacle
    trade_offs: list[Priced] = field(default_factory=list)
    proxy: ProxyAdvice | None = None
    to_edit: list[Part] = field(default_factory=list)

    @property
    def has_enough_history(self) -> bool:
        sessions, calls = len(self.history.selection.sessions), self.history.selection.total.calls
        enough = sessions >= FEWEST_SESSIONS or (sessions >= FEWEST_LONG_SESSIONS and calls >= MANY_CALLS)
        return enough and self.days >= FEWEST_DAYS and self.bill > 0

    def share(self, usd: float) -> float:
        return usd / self.bill if self.bill else 0

    def monthly(self, usd: float) -> float:
        return usd * DAYS_IN_A_MONTH / max(self.days, FEWEST_DAYS)


def make_plan(filters: Filters) -> Plan:
    """For the history of this Claude Code folder alone, because its settings reach no other."""
    billing, filters = filters.billing, replace(filters, billing=None)
    selection, transcripts = select(filters, with_transcripts=True, with_apps=False)
    # A use counts whoever paid for it, but money and a subscription's quota must not be added.
    history = whole = of_selection(selection, transcripts)
    if billing or selection.is_mixed:
        kinds = selection.by_billing()
        billing = billing or max(kinds, key=lambda kind: kinds[kind].total.calls)
        history = of_selection(selection.narrowed(billing=billing), transcripts)
        if selection.is_mixed:
            history.notes.append(f"This plan is for the {billing} calls; --billing chooses the others.")
    replay, now = Replay(history), Situation(history, project_folder(selection))
    plan = Plan(history, now, filters.project, replay.bill, _days(history.selection), windows(replay))
    if plan.has_enough_history:
        if filters.until is not None:  # what has been used since then is not unused
            later = Selection(selection.everything, replace(filters, until=None), selection.prices)
            whole = of_selection(later, transcripts)
        _Planner(plan, replay).fill(sorted(removable(whole) - now.switched_off))
    return plan


def _days(selection: Selection) -> float:
    times = [bucket.at for bucket in buckets(selection.threads)]
    return (max(times) - min(times)) / DAY if times else 0


class _Planner:
    def __init__(self, plan: Plan, replay: Replay) -> None:
        self._plan, self._replay = plan, replay
        self._in_force = self._chosen = plan.situation.scenario()

    def fill(self, unused: list[Item]) -> None:
        plan, now = self._plan, self._plan.situation
        # The fixed prompt goes first. Priced on top of a window, a small cut would move the compactions,
        # and its figure would be mostly chance.
        self._take_each(changes.unused_skills(unused, now))
        self._take_each(changes.unused_servers(unused, now))
        deferred = "tool-defer" in now.extensions
        if not deferred and not (now.uses_daemon and self._take_first([changes.tool_defer()])):
            self._take_each(changes.unused_tools(unused, now))
        sizes = [size for size in WINDOWS if not now.window or size < now.window]
        sizes.sort(key=lambda size: -plan.windows[size].low)
        self._take_first(changes.window(size, now) for size in sizes)
        self._take_each(changes.lifetimes(now))
        if now.uses_daemon:
            self._take_each(changes.extensions(now))
        else:
            plan.proxy = weigh_proxy(self._replay, self._chosen, now)
        if plan.recommended:
            plan.recommended.sort(key=lambda each: not each.change.scenario.window)  # it leads the plan
            plan.total = self._replay.saving(self._chosen, self._in_force)
        plan.trade_offs = sorted(self._paying(changes.trade_offs(now)), key=lambda each: -each.saving.low)
        plan.to_edit = _to_edit(plan)

    def _paying(self, candidates: Iterable[Change]) -> list[Priced]:
        priced = (Priced(each, self._replay.saving(each.scenario, self._chosen)) for each in candidates)
        return [each for each in priced if self._plan.share(each.saving.low) >= each.change.floor]

    def _take_first(self, alternatives: Iterable[Change]) -> bool:
        """Recommend the first that pays and has no obstacle. Returns whether there was one."""
        paying = self._paying(alternatives)
        best = next((each for each in paying if not each.change.obstacle), None)
        if best:
            self._plan.recommended.append(best)
            self._chosen |= best.change.scenario
        else:
            self._plan.blocked += paying[:1]
        return best is not None

    def _take_each(self, candidates: Iterable[Change]) -> None:
        for change in candidates:
            self._take_first([change])


def _to_edit(plan: Plan) -> list[Part]:
    """What costs much and has no setting, so that only the user can trim it."""
    having = [
        track for track in plan.history.tracks if any(each.key.type in EDITABLE for each in track.fixed)
    ]
    breakdown = Breakdown(plan.history._replace(tracks=having))
    found = [
        part
        for part in breakdown.parts()
        if part.type in EDITABLE and (part.type == parts.HOOK or part.tokens >= LARGE_FILE_TOKENS)
    ]
    return [part for part in found if plan.share(part.usd) >= NAMED_SHARE]
