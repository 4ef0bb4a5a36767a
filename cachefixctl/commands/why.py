import click

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.views.why import lines


@click.command()
@click.option("--session", metavar="ID", default="", help="Only the session or conversation that begins so.")
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=5, show_default=True, help="How many of each to print."
)
@json_option
def command(session: str, limit: int, as_json: bool) -> None:
    """Explain recent cache misses, and list repairs.

    The daemon keeps the last 100 of each, in memory only, and --json has them all. For older misses, see
    `cachefixctl ledger`.
    """
    report = client.get("/why")
    for kind in ("misses", "repairs"):
        report[kind] = [
            each
            for each in report[kind]
            if any(name.startswith(session) for name in (each["session_id"] or "", each["conversation"]))
        ]
    if as_json:
        print_json(report)
    else:
        print_lines(lines(report, limit, session))
