import click

from cachefixctl.install.configure import change
from cachefixctl.term.output import dry_run_option


@click.command()
@dry_run_option
def command(dry_run: bool) -> None:
    """Make no new edits, but keep replaying earlier ones."""
    done = "Paused until `cachefixctl resume`: no new edits, and earlier ones are still replayed."
    change({("paused",): True}, done, dry_run=dry_run)
