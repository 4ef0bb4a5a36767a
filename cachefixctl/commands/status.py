import click
import msgspec

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.views.status import lines, warnings
from cachefixd import __version__
from cachefixd.base.errors import UserError

TIMEOUT_SECONDS = 5


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Show health, quota, hit rate and the extensions' states."""
    try:
        status = client.status(timeout=TIMEOUT_SECONDS)
    except (client.DaemonDown, client.DaemonSilent) as error:
        reasons = [str(error), *_settings_fault()]
        if as_json:
            print_json({"status": "down", "installed_version": __version__, "warnings": reasons})
        raise UserError("\n".join(reasons)) from error
    if as_json:
        added = {"installed_version": __version__, "warnings": list(warnings(status))}
        print_json(msgspec.to_builtins(status) | added)
    else:
        print_lines(lines(status))


def _settings_fault() -> list[str]:
    """A bad settings file is the likeliest reason for a daemon that will not start."""
    from cachefixd.settings.load import load

    try:
        load({})
    except UserError as error:
        return [f"First correct its settings. {error}"]
    return []
