"""What the extensions have saved, so that a user can see whether they still need us."""

from cachefixctl.term.figures import dollars
from cachefixctl.term.layout import bold, columns
from cachefixd.accounting.reports import Saving
from cachefixd.app.control.reports import Stats, Status


def rows(stats: Stats) -> list[tuple[str, str]]:
    totals = stats.telemetry.totals
    priced = totals.dollars is not None or not totals.unpriced_models
    found = [("Saved", _summary(stats.savings, "estimated", priced))]
    if (isinstance(stats, Status) and stats.paused) or _forgone(stats):
        found.append(("Paused", _summary(_forgone(stats), "more would have been saved", priced)))
    return found


def tables(stats: Stats) -> list[str]:
    running = {
        extension.name: Saving()
        for extension in stats.extensions
        if extension.state != "off" and extension.kind in ("repair", "rewrite")
    }
    found = ["", *_table("Saved, estimated", running | stats.savings)]
    if forgone := _forgone(stats):
        found += ["", *_table("Would have saved, while paused", forgone)]
    return found


def _forgone(stats: Stats) -> dict[str, Saving]:
    return _ranked(stats.forgone)


def _ranked(savings: dict[str, Saving]) -> dict[str, Saving]:
    """Without those that come to nothing."""
    pairs = sorted(savings.items(), key=lambda pair: -pair[1].dollars)
    return {
        name: saving for name, saving in pairs if round(saving.tokens_written) or round(saving.tokens_read)
    }


def _summary(savings: dict[str, Saving], words: str, priced: bool) -> str:
    show = dollars if priced else "{:,.0f} written tokens".format
    amounts = {
        name: saving.dollars if priced else saving.tokens_written for name, saving in _ranked(savings).items()
    }
    shares = ", ".join(f"{name} {show(amount)}" for name, amount in amounts.items())
    return f"{show(sum(amounts.values()))} {words}" + (f": {shares}" if shares else "")


def _table(title: str, savings: dict[str, Saving]) -> list[str]:
    titles = [bold(heading) for heading in (title, "writes", "reads", "dollars")]
    body = [
        (
            f"  {name}",
            *(f"{round(count):,}" for count in (saving.tokens_written, saving.tokens_read)),
            dollars(saving.dollars),
        )
        for name, saving in sorted(savings.items(), key=lambda pair: -pair[1].dollars)
    ]
    return columns([titles, *body], right={1, 2, 3})
