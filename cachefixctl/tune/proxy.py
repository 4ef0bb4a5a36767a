"""Whether the daemon would pay for a user who does not run it."""

from bisect import bisect_left
from typing import NamedTuple

from cachefixctl.claude_code import routing
from cachefixctl.context.fit import FIRST_STEADY_VERSION
from cachefixctl.context.history import ContextHistory
from cachefixctl.install import permission, service
from cachefixctl.transcripts.money import rates_of
from cachefixctl.tune import changes
from cachefixctl.tune.situation import Situation
from cachefixctl.whatif.replay import Replay
from cachefixctl.whatif.scenario import Scenario
from cachefixd.api.prices import MILLION
from cachefixd.base.errors import UserError

# A proxy also costs features and one more thing that can fail, so it must save more than a setting must.
PROXY_FLOOR = 0.05
GIVES_UP = "Remote Control and server-managed settings, and Claude Code needs the daemon to be running."


class ProxyAdvice(NamedTuple):
    """Net dollars, on top of the recommended changes."""

    extensions: list[str]
    low: float  # from the extensions alone
    high: float  # with every miss that a repair might prevent
    is_recommended: bool
    counts_repairs: bool


def weigh_proxy(replay: Replay, given: Scenario, now: Situation) -> ProxyAdvice | None:
    """None where it cannot be used, or where even the high figure is too small."""
    names, scenario = [], Scenario()
    for change in (changes.tool_defer(), *changes.extensions(now)):
        if replay.saving(change.scenario, given | scenario).low >= change.floor * replay.bill:
            names.append(change.name)
            scenario |= change.scenario
    repairs = Scenario(repairs=now.client < FIRST_STEADY_VERSION)
    cost = _shared_cache_value(replay.history)
    low = replay.saving(scenario, given).low - cost
    high = replay.saving(scenario | repairs, given).high - cost
    if high < PROXY_FLOOR * replay.bill or not _is_allowed(now):
        return None
    return ProxyAdvice(names, low, high, low >= PROXY_FLOOR * replay.bill, repairs.repairs and high > low)


def _shared_cache_value(history: ContextHistory) -> float:
    """Behind a proxy, the client's opening prompt is not read from the API's global cache.

    A first call shows such a read when it found tokens that no recent call of this user could have left.
    """
    times = sorted(step.at for track in history.tracks for step in track.steps)
    value = 0.0
    for first in (track.steps[0] for track in history.tracks):
        is_alone = bisect_left(times, first.at - first.ttl) == bisect_left(times, first.at)
        if first.owned and is_alone and (rates := rates_of(history.selection.prices, first)):
            value += first.first_read * (rates.paid_write_rate(first) - rates.cache_read) / MILLION
    return value


def _is_allowed(now: Situation) -> bool:
    try:
        routing.refuse_cloud(now.environ)
    except UserError:
        return False
    return permission.objection(service.url(None), now.environ) is None
