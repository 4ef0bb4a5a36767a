import click

from cachefixctl.install import leaving, service
from cachefixctl.term.output import say
from cachefixd.settings.load import load


@click.group()
def command() -> None:
    """Start, stop or restart the service."""


@command.command()
def start() -> None:
    """Start the daemon."""
    manager = service.installed_manager()
    load({})  # a bad config is named here rather than in the log
    manager.start()
    _report("is running")


@command.command()
def stop() -> None:
    """Stop the daemon once its replies in flight have ended."""
    manager = service.installed_manager()
    service.announce_wait()
    manager.stop()
    say(
        "The service is stopped until the next login or `cachefixctl service start`.\n"
        "Meanwhile a Claude Code that points at it cannot reach the API.\n"
        f"To go direct: `cachefixctl setup --undo`. {leaving.BYPASS_WARNING}"
    )


@command.command()
def restart() -> None:
    """Restart the daemon once its replies in flight have ended."""
    manager = service.installed_manager()
    load({})  # the running daemon has its last good settings; a new one would not
    service.announce_wait()
    manager.restart()
    _report("has restarted")


def _report(outcome: str) -> None:
    click.echo(f"cachefixd {service.await_status().version} {outcome}.")
