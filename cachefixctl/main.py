"""The entry point. Hooks and the status line skip click, because they run after every step."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    # A hook must never meet click: its usage errors exit with 2, which to the client means "block".
    if arguments == ["statusline"] or (arguments[:1] == ["hook"] and not {"-h", "--help"} & {*arguments}):
        import cachefixctl.hooks.launch  # noqa: F401
    else:
        from cachefixctl import cli

        cli.main()
