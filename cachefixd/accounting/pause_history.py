"""What the per-call records show of this user's pauses. They hold every daemon's calls, across restarts."""

import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cachefixd.accounting.calls import calls_since
from cachefixd.accounting.pauses import GapTracker, Step, hour_gain
from cachefixd.accounting.ping_policy import NEVER, SHORTEST_PAUSE
from cachefixd.api.call import Thread
from cachefixd.api.prices import Rates
from cachefixd.api.ttl import HOUR

MEMORY_SECONDS = 14 * 24 * HOUR
# A call is recorded when it ends, so some that started before the last look were not there yet.
OVERLAP_SECONDS = 900
REMEMBERED_PAUSES = 200
HALF_LIFE_CALLS = 500
# One long coffee break is no habit.
ENOUGH_PAUSES = 1.5

_FADE = 0.5 ** (1 / HALF_LIFE_CALLS)


class PauseStats(NamedTuple):
    """Sums over recent steps, in which the older ones count for less."""

    pauses: float = 0
    at_stake: float = 0
    written: float = 0

    def after(self, step: Step) -> "PauseStats":
        return PauseStats(
            self.pauses * _FADE + (step.at_stake > 0),
            self.at_stake * _FADE + step.at_stake,
            self.written * _FADE + step.written,
        )

    def hour_pays(self, rates: Rates) -> bool:
        return self.pauses >= ENOUGH_PAUSES and hour_gain(rates, self.at_stake, self.written) > 0


class PauseHistory:
    def __init__(self, state_dir: Path, clock: Callable[[], float]) -> None:
        self._clock = clock
        # Each is replaced whole, so the event loop reads them without the lock.
        self.balances: dict[Thread, PauseStats] = {"main": PauseStats(), "subagent": PauseStats()}
        self.looked = 0.0
        self._state_dir = state_dir
        self._gaps = GapTracker()
        self._returns: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_PAUSES)  # when, after how long
        self._lock = threading.RLock()

    def catch_up(self) -> None:
        """Blocks; raises UserError for a bad file."""
        with self._lock:
            now = self._clock()
            since = max(min(self.looked, now) - OVERLAP_SECONDS, now - MEMORY_SECONDS)
            for record in calls_since(self._state_dir, since):
                if record.started <= now and (step := self._gaps.step(record)):
                    self.balances[record.thread] = self.balances[record.thread].after(step)
                    if record.thread == "main" and step.gap > SHORTEST_PAUSE:
                        self._returns.append((record.started, step.gap))
            self.looked = now

    def pauses(self) -> list[float]:
        """The lengths of the latest pauses of main conversations. Blocks, as `catch_up` does.

        A conversation that simply ends tells nothing, since its client may have quit. One that was pinged
        and then expired had its client there, and counts as a pause without end.
        """
        with self._lock:
            self.catch_up()
            deserted = [
                (entry.refreshed, NEVER)
                for entry in self._gaps.entries.values()
                if entry.started < entry.refreshed < self.looked - entry.lifetime
            ]
            latest = sorted([*self._returns, *deserted])[-REMEMBERED_PAUSES:]
            return [length for when, length in latest if when > self.looked - MEMORY_SECONDS]
