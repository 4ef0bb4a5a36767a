"""The `status` command, which can run without click."""

import os
import sys

from cachefixctl.daemon import client
from cachefixctl.term.layout import bold, error_text, print_json, print_lines
from cachefixctl.views import extensions
from cachefixctl.views.status import overview, warnings
from cachefixd import __version__
from cachefixd.base.errors import UserError

TIMEOUT_SECONDS = 5


def main() -> None:
    try:
        show(as_json="--json" in sys.argv)
    except UserError as error:
        sys.exit(f"Error: {error_text(error)}")
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(1)  # an orderly exit would try the pipe again, and complain


def show(*, as_json: bool) -> None:
    try:
        status = client.get("/status", timeout=TIMEOUT_SECONDS)
    except (client.DaemonDown, client.DaemonSilent) as error:
        reasons = [str(error), *_settings_fault()]
        if as_json:
            print_json({"status": "down", "installed_version": __version__, "warnings": reasons})
        raise UserError("\n".join(reasons)) from error
    if as_json:
        print_json(status | {"installed_version": __version__, "warnings": list(warnings(status))})
    else:
        heading = bold("Extensions")
        print_lines([*overview(status), "", heading, *extensions.by_state(status["extensions"])])


def _settings_fault() -> list[str]:
    """The likeliest reason for a daemon that will not start."""
    from cachefixd.settings.load import load

    try:
        load({})
    except UserError as error:
        return [f"First correct its settings. {error}"]
    return []
