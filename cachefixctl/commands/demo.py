import click

from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Compare simulated bills with and without cachefixd.

    Plays a made-up conversation against a stand-in for the API, directly and through a real daemon in a
    temporary folder. It needs no key and no network, and leaves nothing behind.
    """
    from cachefixctl.demo.play import run
    from cachefixctl.demo.report import lines
    from cachefixctl.experiments.processes import interruptible

    with interruptible():
        report = run()
    if as_json:
        print_json(report)
    else:
        print_lines(lines(report))
