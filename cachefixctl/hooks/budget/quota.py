"""A session's quota reading. Only the status line is given one, so it leaves a copy for the hook."""

from cachefixctl.hooks import files
from cachefixctl.hooks.fastjson import Json, number
from cachefixctl.hooks.options import Options

VERSION = 1
WEEK = 7 * 86_400


def save(session: str, windows: Json, now: float) -> None:
    """`windows` has `five_hour` and `seven_day`: each is None, or has `percent` and `resets_at`.

    An idle session repeats its last reading. That keeps its time, so that it never displaces a later one.
    """
    if files.is_plain_name(session) and read(session).get("windows") != windows:
        files.write_cache(_name(session), {"version": VERSION, "at": now, "windows": windows})


def read(session: str) -> Json:
    """Empty if there is none."""
    saved = files.read_json(files.own_path(_name(session)))
    return saved if saved.get("version") == VERSION else {}


def plan_name(weekly_reset: float) -> str:
    """The client does not say which subscription it uses, but each resets at its own time of the week."""
    return f"subscription {int(weekly_reset) % WEEK}"


def may_reach_limit(reading: Json, options: Options) -> bool:
    """Grants are left out, so the store has the last word."""
    full = 100 if options.stop_before_overage else float("inf")
    return any(
        number(reading, "windows", name, "percent") + 0.5
        >= min(limit, full)  # limits round to whole percents
        for name, limit in (("five_hour", options.five_hour_percent), ("seven_day", options.weekly_percent))
    )


def _name(session: str) -> str:
    return f"sessions/{session}.quota"
