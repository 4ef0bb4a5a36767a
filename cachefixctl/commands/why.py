import click

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.views.why import lines
from cachefixd.accounting.reports import Miss, Repaired, Uncached


@click.command()
@click.option("--session", metavar="ID", default="", help="Only the session or conversation that begins so.")
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=5, show_default=True, help="How many of each to print."
)
@json_option
def command(session: str, limit: int, as_json: bool) -> None:
    """Explain recent cache misses and uncached calls, and list repairs.

    The daemon keeps the last 100 of each, in memory only, and --json has them all. For older misses, see
    `cachefixctl ledger`.
    """

    def is_wanted(event: Miss | Repaired | Uncached) -> bool:
        return event.conversation.startswith(session) or (event.session_id or "").startswith(session)

    report = client.why()
    report.misses = list(filter(is_wanted, report.misses))
    report.repairs = list(filter(is_wanted, report.repairs))
    report.uncached = list(filter(is_wanted, report.uncached))
    if as_json:
        print_json(report)
    else:
        print_lines(lines(report, limit, session))
