import click

from cachefixctl.install.configure import change
from cachefixctl.term.output import dry_run_option


@click.command()
@dry_run_option
def command(dry_run: bool) -> None:
    """Make new edits again after a pause."""
    done = "Resumed."
    change({("paused",): None}, done, dry_run=dry_run)
