"""The bill of a whole history under a scenario."""

from collections.abc import Sequence
from functools import cached_property
from operator import add
from typing import NamedTuple

from msgspec.structs import astuple, replace

from cachefixctl.context.history import ContextHistory
from cachefixctl.context.parts import Item
from cachefixctl.context.tracks import Track
from cachefixctl.transcripts.money import rates_of
from cachefixctl.whatif.cuts import cuts_of
from cachefixctl.whatif.player import DRIFT, Outcome, Player
from cachefixctl.whatif.runs import Run, merged_runs, single_runs
from cachefixctl.whatif.scenario import Refinding, Scenario
from cachefixctl.whatif.window import WINDOW_MARGIN
from cachefixd.api.money import Spend
from cachefixd.api.prices import WEB_SEARCH_DOLLARS, Prices
from cachefixd.base.errors import UserError

AS_RECORDED = Scenario()


class Saving(NamedTuple):
    """Net dollars, negative for a loss. The two differ only where a window removes history."""

    low: float  # under the wide test of re-finding
    high: float  # with nothing charged for re-finding
    outcome: Outcome  # of the replay behind `low`


class Replay:
    """Make one for a history and ask it many times: it keeps what it has worked out."""

    def __init__(self, history: ContextHistory) -> None:
        self.history = history
        self._prices = history.selection.prices
        self._tracks = [_TrackReplay(track, self._prices) for track in history.tracks]

    @cached_property
    def bill(self) -> float:
        """Dollars with nothing changed, which is the recorded bill."""
        return self.play(AS_RECORDED).usd

    def play(self, scenario: Scenario, refinding: Refinding = Refinding.WIDE) -> Outcome:
        for model in (scenario.model, scenario.subagent_model):
            if model and not self._prices.rates(model):
                raise UserError(
                    f"No price for {model}. Give a model's full id, or add its price to the settings."
                )
        totals: Sequence[float] = astuple(Outcome())
        # Without the fields that concern the other side, more tracks can reuse an earlier result.
        for_main = replace(scenario, subagent_ttl=None, subagent_model=None)
        for_subagents = replace(scenario, ttl=None, model=None, pings=0, output_cut=0)
        for each in self._tracks:
            outcome = each.play(for_subagents if each.track.agent else for_main, refinding)
            totals = tuple(map(add, totals, astuple(outcome)))
        usd, *counts = totals
        return Outcome(usd, *map(int, counts))

    def saving(self, scenario: Scenario, given: Scenario = AS_RECORDED) -> Saving:
        """What `scenario` saves on top of `given`. Savings taken one on top of another add up."""
        both = given | scenario
        wide = self.play(both)
        low = self.play(given).usd - wide.usd
        if not both.window:
            return Saving(low, low, wide)
        high = self.play(given, Refinding.NONE).usd - self.play(both, Refinding.NONE).usd
        return Saving(min(low, high), max(low, high), wide)


class _TrackReplay:
    def __init__(self, track: Track, prices: Prices) -> None:
        self.track, self._prices = track, prices
        self._peak = max(step.context for step in track.steps)
        self._has_uncached = any(step.context and not step.cached for step in track.steps)
        self._causes = frozenset(step.cause for step in track.steps)
        self._lifetime = _only_lifetime(track)
        self._singles: dict[str | None, list[Run]] = {}
        self._merged: dict[tuple[str | None, frozenset[int]], list[Run]] = {}
        self._outcomes: dict[tuple[Scenario, Refinding], Outcome] = {}
        extras, searches = Spend(), 0
        for step in track.steps:
            if step.owned and (step.extras or step.web_searches):
                searches += step.web_searches
                for extra in step.extras:
                    extras.charge(extra, rates_of(prices, extra))
        self._extras_usd = (extras.dollars or 0) + searches * WEB_SEARCH_DOLLARS

    @cached_property
    def _items(self) -> frozenset[Item]:
        return frozenset(changes.key.item for changes in self.track.fixed)

    def play(self, scenario: Scenario, refinding: Refinding) -> Outcome:
        scenario = self._relevant(scenario)
        key = (scenario, refinding if scenario.window else Refinding.NONE)
        if key not in self._outcomes:
            self._outcomes[key] = self._play(*key)
        return self._outcomes[key]

    def _relevant(self, scenario: Scenario) -> Scenario:
        """Without the levers that cannot affect this track."""
        reaches_window = scenario.window and self._peak > scenario.window - WINDOW_MARGIN
        return replace(
            scenario,
            window=scenario.window if reaches_window else None,
            ttl=None if scenario.ttl == self._lifetime else scenario.ttl,
            subagent_ttl=None if scenario.subagent_ttl == self._lifetime else scenario.subagent_ttl,
            without=scenario.without and scenario.without & self._items,
            name_only=scenario.name_only and scenario.name_only & self._items,
            deferred=scenario.deferred and scenario.deferred & self._items,
            repairs=scenario.repairs and not self._causes.isdisjoint(DRIFT),
            avoided=scenario.avoided & self._causes,
            read_dedupe=scenario.read_dedupe and bool(self.track.repeats),
            auto_cache=scenario.auto_cache and self._has_uncached,
        )

    def _play(self, scenario: Scenario, refinding: Refinding) -> Outcome:
        track, model = self.track, scenario.model or scenario.subagent_model
        cuts = cuts_of(track, scenario)
        if model not in self._singles:
            self._singles[model] = single_runs(track, self._prices, model)
        runs = self._singles[model]
        if not scenario.window:
            repeats = [number for number, _, _ in track.repeats] if scenario.read_dedupe else []
            key = (model, frozenset([*cuts, *repeats]) - {0})
            if key not in self._merged:
                self._merged[key] = list(merged_runs(runs, key[1]))
            runs = self._merged[key]
        outcome = Player(track, scenario, refinding, cuts).play(runs)
        outcome.usd += self._extras_usd
        return outcome


def _only_lifetime(track: Track) -> str | None:
    """The lifetime of all the track's writes, if they had but one."""
    hourly = sum(step.cache_write_1h for step in track.steps)
    if not hourly:
        return "5m"
    is_hourly = track.steps[0].cache_write and hourly == sum(step.cache_write for step in track.steps)
    return "1h" if is_hourly else None
