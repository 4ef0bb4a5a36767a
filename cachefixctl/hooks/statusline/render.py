"""`cachefixctl statusline`: the figures as one line of plain text."""

import time

from cachefixctl.hooks import fastjson, process
from cachefixctl.hooks.fastjson import Json
from cachefixctl.hooks.statusline import data
from cachefixctl.term.figures import span, tokens

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def _parts(report: Json, now: float) -> "Iterator[str]":
    """Trouble comes first, since a narrow terminal cuts the end."""
    if report["daemon_down"]:
        yield "cachefixd is DOWN: run cachefixctl doctor"
    if warning := report["warning"]:
        yield f"! {_warning(warning, now)}"
    for label, key in (("5h", "five_hour"), ("7d", "seven_day")):
        if window := report[key]:
            yield f"{label} {int(window['percent'] + 0.5)}% ({_left(window['resets_at'] - now)})"
    if cache := report["cache"]:
        left = cache["expires_at"] - now
        yield f"cache {cache['tier']}, {_left(left)} left" if left > 0 else f"cache {cache['tier']}, expired"
    if report["hit_percent"] is not None:
        yield f"hit {int(report['hit_percent'])}%"
    if report["context_tokens"]:
        yield f"ctx {tokens(report['context_tokens'])}"
    if report["peak_hour"]:
        yield "peak"


def _left(seconds: float) -> str:
    """No seconds, since the line is not redrawn that often."""
    return span(seconds).replace(" ", "") if seconds >= 60 else "<1m"


def _warning(warning: Json, now: float) -> str:
    if warning["rejected"]:
        return "limit reached"
    if warning["full_at"] > now:
        return f"100% in ~{_left(warning['full_at'] - now)}"
    return f"past {warning['threshold']:.0%}" if warning["threshold"] else "near the limit"


def run(*, as_json: bool = False) -> None:
    def answer(given: Json, faults: list[str]) -> bytes:
        now = time.time()
        report = data.gather(given, now, faults)
        return (
            fastjson.dump(report) if as_json else (" | ".join(_parts(report, now)) or "no calls yet").encode()
        )

    process.respond("statusline", answer)


def main() -> None:
    run()
    process.exit_now()
