"""What the extensions have saved, so that a user can see whether they still need us."""

from typing import Any

from cachefixctl.term.figures import dollars
from cachefixctl.term.layout import bold, columns

_NOTHING = {"tokens_written": 0, "tokens_read": 0, "dollars": 0}


def rows(stats: Any) -> list[tuple[str, str]]:
    totals = stats["telemetry"]["totals"]
    priced = totals["dollars"] is not None or not totals["unpriced_models"]
    found = [("Saved", _summary(stats["savings"], "estimated", priced))]
    if stats.get("paused") or _forgone(stats):
        found.append(("Paused", _summary(_forgone(stats), "more would have been saved", priced)))
    return found


def tables(stats: Any) -> list[str]:
    running = {
        each["name"]: _NOTHING
        for each in stats["extensions"]
        if each["state"] != "off" and each["kind"] in ("repair", "rewrite")
    }
    found = ["", *_table("Saved, estimated", running | stats["savings"])]
    if forgone := _forgone(stats):
        found += ["", *_table("Would have saved, while paused", forgone)]
    return found


def _forgone(stats: Any) -> Any:
    return _ranked(stats.get("forgone", {}))  # a daemon that has not been restarted may be older than we are


def _ranked(savings: Any) -> Any:
    """Without those that come to nothing."""
    pairs = sorted(savings.items(), key=lambda pair: -pair[1]["dollars"])
    return {name: each for name, each in pairs if round(each["tokens_written"]) or round(each["tokens_read"])}


def _summary(savings: Any, words: str, priced: bool) -> str:
    key, show = ("dollars", dollars) if priced else ("tokens_written", "{:,.0f} written tokens".format)
    amounts = {name: each[key] for name, each in _ranked(savings).items()}
    shares = ", ".join(f"{name} {show(amount)}" for name, amount in amounts.items())
    return f"{show(sum(amounts.values()))} {words}" + (f": {shares}" if shares else "")


def _table(title: str, savings: Any) -> list[str]:
    titles = [bold(each) for each in (title, "writes", "reads", "dollars")]
    body = [
        (
            f"  {name}",
            *(f"{round(each[kind]):,}" for kind in ("tokens_written", "tokens_read")),
            dollars(each["dollars"]),
        )
        for name, each in sorted(savings.items(), key=lambda pair: -pair[1]["dollars"])
    ]
    return columns([titles, *body], right={1, 2, 3})
