import click

from cachefixctl.install.configure import extension_names, switch_extensions
from cachefixctl.term.output import dry_run_option


@click.command()
@click.argument("names", metavar="EXTENSION...", nargs=-1, required=True, shell_complete=extension_names)
@dry_run_option
def command(names: tuple[str, ...], dry_run: bool) -> None:
    """Turn extensions off."""
    switch_extensions(names, on=False, dry_run=dry_run)
