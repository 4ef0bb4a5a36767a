import click

from cachefixctl.daemon import client
from cachefixctl.term.output import say


@click.command()
def command() -> None:
    """Have the daemon raise an alert, to see that alerts reach you."""
    say(f"Sent a test alert to {' and '.join(client.test_alert())}.")
