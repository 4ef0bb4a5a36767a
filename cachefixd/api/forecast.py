"""When a subscription's quota will run out, if it goes on being used at the recent pace."""

from collections import deque

import msgspec

from cachefixd.api.quota import Quota, WindowName

# How far back the pace is measured, and the shortest time over which it means anything.
# The weekly pace takes in a whole day, because nobody keeps up a working hour's pace through the night.
_PACE_SECONDS: dict[WindowName, tuple[int, int]] = {"5h": (30 * 60, 3 * 60), "7d": (24 * 3600, 3600)}
LOOKBACK_SECONDS = max(longest for longest, _ in _PACE_SECONDS.values())
# The API reports whole percents, so a single step may be almost no use at all.
_SMALLEST_RISE = 0.015
# Parallel calls may report a step out of order. A larger fall means that the window was emptied early.
_LARGEST_DIP = 0.025
_MAX_READINGS = 5000


class Forecast(msgspec.Struct, kw_only=True, frozen=True):
    window: WindowName
    percent_per_hour: float
    measured_seconds: float  # how far back the pace was measured
    runs_out_at: float | None  # None if the window resets first


class QuotaHistory:
    """One account's readings, as far as a forecast needs them."""

    def __init__(self) -> None:
        self.latest: Quota | None = None
        # When each window was seen at which level. Within a minute, only changes are kept.
        self._levels = {name: deque[tuple[float, float]](maxlen=_MAX_READINGS) for name in _PACE_SECONDS}

    def add(self, quota: Quota, now: float) -> None:
        if quota.is_older_than(self.latest, now):
            return
        before = self.latest.windows() if self.latest else {}
        for name, window in quota.windows().items():
            levels, used = self._levels[name], window.utilization
            if used is None:
                continue
            last_seen, last_used = levels[-1] if levels else (0, 0)
            renewed = name not in before or before[name].resets_at != window.resets_at
            if renewed or used < last_used - _LARGEST_DIP or quota.seen_at < last_seen:
                levels.clear()
            if not levels or used != last_used or quota.seen_at - last_seen >= 60:
                levels.append((quota.seen_at, used))
        self.latest = quota

    def forecasts(self, now: float) -> list[Forecast]:
        """For each window that is open, is not yet used up, and has risen enough to give a pace."""
        found = []
        for name, window in self.latest.windows().items() if self.latest else ():
            longest, shortest = _PACE_SECONDS[name]
            used = window.utilization or 0
            recent = (level for level in self._levels[name] if level[0] >= now - longest)
            since, used_then = next(recent, (now, used))
            rise, seconds = used - used_then, now - since
            if used >= 1 or 0 < window.resets_at <= now or rise < _SMALLEST_RISE or seconds < shortest:
                continue
            full_at = now + (1 - used) / rise * seconds
            found.append(
                Forecast(
                    window=name,
                    percent_per_hour=round(rise * 100 / seconds * 3600, 2),
                    measured_seconds=round(seconds),
                    runs_out_at=None if 0 < window.resets_at <= full_at else round(full_at),
                )
            )
        return found
