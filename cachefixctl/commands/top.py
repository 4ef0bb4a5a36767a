import sys
from contextlib import suppress
from typing import Any

import click

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.term.text import printable
from cachefixctl.views.top import frame
from cachefixd.base import paths
from cachefixd.base.errors import UserError

TIMEOUT_SECONDS = 3
RECENT_CALLS = 500  # searched for each conversation's last call


@click.command()
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    default=1,
    show_default=True,
    help="Seconds between frames.",
)
@click.option("--once", is_flag=True, help="Print one frame, as in a pipe.")
@json_option
def command(interval: float, once: bool, as_json: bool) -> None:
    """Watch conversations, quota, misses and repairs live."""
    if as_json:
        print_json(_snapshot())
    elif once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        print_lines(frame(_snapshot(), sys.maxsize))
    else:
        from cachefixctl.term.screen import watch

        watch(_draw, interval)


def _draw(height: int) -> list[str]:
    """Outlasts a restart of the daemon."""
    try:
        return frame(_snapshot(), height)
    except UserError as error:
        return printable(str(error)).replace(". ", ".\n").splitlines()


def _snapshot() -> dict[str, Any]:
    snapshot = {
        name: client.get(f"/{name}", timeout=TIMEOUT_SECONDS) for name in ("status", "conversations", "why")
    }
    _add_last_usage(snapshot["conversations"])
    return snapshot


def _add_last_usage(conversations: Any) -> None:
    from cachefixd.accounting.calls import last_calls
    from cachefixd.api.usage import Usage

    latest: dict[str | None, Usage] = {}
    with suppress(UserError):  # the overview shows what is wrong with the records
        for call in last_calls(paths.state_dir(), RECENT_CALLS):
            if call.usage and call.thread != "keep-alive":
                latest.setdefault(call.conversation, call.usage)
    for each in conversations:
        usage = latest.get(each["id"])
        each.update(context=usage and usage.context, cache_read=usage and usage.cache_read)
