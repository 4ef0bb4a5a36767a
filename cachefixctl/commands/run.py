import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--max-usd",
    type=click.FloatRange(0, 1e9),
    metavar="DOLLARS",
    help="Refuse the program's requests once it has spent this much.",
)
@click.argument("program", metavar="[--] PROGRAM [ARGUMENT]...", nargs=-1, required=True)
def command(program: tuple[str, ...], max_usd: float | None) -> None:
    """Run a program through a daemon of its own.

    It needs no service and edits no settings: `cachefixctl run -- claude --continue`.

    Resume through it too. Without it, an edited conversation has a cache miss, and an old client or an
    SDK program can fail: see `cachefixctl leave --help`.
    """
    from cachefixctl.install.wrapper import run

    raise SystemExit(run(program, max_usd=max_usd))
