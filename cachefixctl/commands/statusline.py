import click

from cachefixctl.hooks.statusline import render
from cachefixctl.term.output import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Print Claude Code's status line: quota, cache and context.

    Reads the client's JSON on standard input, and the daemon's files if there are any.
    """
    render.run(as_json=as_json)
