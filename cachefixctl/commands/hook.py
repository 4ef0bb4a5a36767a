import click

from cachefixctl.hooks import dispatch


@click.command()
@click.argument("hooks", nargs=-1, metavar="[HOOK]...")
def command(hooks: tuple[str, ...]) -> None:
    """Answer one of Claude Code's hook events.

    Reads the event as JSON on standard input, and runs the named hooks, or all but budget.
    `cachefixctl hooks install` has Claude Code call it.
    """
    dispatch.run(hooks)
