import click

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.views.stats import lines


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show tokens, cost and counters since the daemon started."""
    stats = client.stats()
    if as_json:
        print_json(stats)
    else:
        print_lines(lines(stats))
