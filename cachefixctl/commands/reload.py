import click

from cachefixctl.daemon import client
from cachefixctl.term.output import say


@click.command()
def command() -> None:
    """Have the daemon read the settings file again."""
    try:
        say(f"Reloaded {client.reload().file}.")
    except client.DaemonDown:
        from cachefixd.settings.load import load

        load()
        say("The settings are valid. cachefixd is not running, so they apply when it starts.")
