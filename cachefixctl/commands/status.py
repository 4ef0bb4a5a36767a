import click

from cachefixctl.status import show
from cachefixctl.term.output import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show health, quota, hit rate and the extensions' states."""
    show(as_json=as_json)
