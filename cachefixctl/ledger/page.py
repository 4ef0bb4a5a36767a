"""The ledger as one HTML page that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from cachefixctl.ledger import charts
from cachefixctl.ledger.query import LIST_PRICES, Ledger
from cachefixctl.ledger.views import misses, overview, periods, sessions
from cachefixctl.term import report
from cachefixctl.term.figures import dollars, tokens
from cachefixctl.term.layout import counted
from cachefixctl.term.text import short_id
from cachefixctl.transcripts.money import KINDS
from cachefixctl.transcripts.selection import contexts

SESSIONS_DRAWN = 4


def render(ledger: Ledger) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shows = (tokens, dollars, report.percent, report.minute, short_id, report.words, counted)
    environment.filters.update({show.__name__: show for show in shows})
    figures = _figures(ledger) if ledger.selection.threads else None
    template = environment.get_template("ledger.html")
    return template.render(figures=figures, kinds=KINDS, notes=[*ledger.notes(), LIST_PRICES])


def _figures(ledger: Ledger) -> dict[str, object]:
    selection = ledger.selection
    costliest = sorted(sessions.session_rows(selection), key=lambda row: -(row["usd"] or 0))[:SESSIONS_DRAWN]
    for row in costliest:
        longest = max(
            selection.sessions[row["session"]], key=lambda each: (not each.agent, len(contexts([each])))
        )
        row["chart"] = charts.context_growth(longest)
    days, gaps = periods.daily(selection).tables[0], misses.gaps(selection).tables[0]
    return {
        **overview.overview(selection, ledger.question.cap).data(),
        "headline": overview.headline(selection),
        "costliest": costliest,
        "days": days,
        "gaps": gaps,
        "daily_chart": charts.daily_spend(days.rows),
        "gap_chart": charts.miss_rates(gaps.rows),
    }
