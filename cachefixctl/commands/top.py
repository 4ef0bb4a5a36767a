import sys
from contextlib import suppress

import click

from cachefixctl.daemon import client
from cachefixctl.term.layout import print_json, print_lines
from cachefixctl.term.output import json_option
from cachefixctl.term.text import printable
from cachefixctl.views.top import Conversation, Snapshot, frame
from cachefixd.api.usage import Usage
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
    """Shows an error in place of the frame, so that `top` keeps running while the daemon restarts."""
    try:
        return frame(_snapshot(), height)
    except UserError as error:
        return printable(str(error)).replace(". ", ".\n").splitlines()


def _snapshot() -> Snapshot:
    status = client.status(timeout=TIMEOUT_SECONDS)
    latest = _latest_usage()
    conversations = [
        Conversation.of(report, latest.get(report.id))
        for report in client.conversations(timeout=TIMEOUT_SECONDS)
    ]
    return Snapshot(status, conversations, client.why(timeout=TIMEOUT_SECONDS))


def _latest_usage() -> dict[str | None, Usage]:
    """By conversation."""
    from cachefixd.accounting.calls import last_calls

    latest: dict[str | None, Usage] = {}
    with suppress(UserError):  # the overview shows what is wrong with the records
        for call in last_calls(paths.state_dir(), RECENT_CALLS):
            if call.usage and call.thread != "keep-alive":
                latest.setdefault(call.conversation, call.usage)
    return latest
