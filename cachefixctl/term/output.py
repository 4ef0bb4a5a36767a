"""What commands share: their common options, and how they speak to the user."""

import click

from cachefixctl.term.layout import prose

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change without making it.")
account_option = click.option(
    "--account", metavar="ID", help="Only this account: the start of its id, or billed, or subscription."
)


def say(text: str, *, err: bool = False) -> None:
    click.echo(prose(text, err=err), err=err)
