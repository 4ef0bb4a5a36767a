"""What it costs a conversation to go on without the daemon."""

from pathlib import Path

from cachefixctl.daemon import client
from cachefixd.pipeline.reports import ConversationReport

BYPASS_WARNING = (
    "An edited conversation that goes on without cachefixd"
    " pays one cache rewrite and loses its earlier thinking."
)


def edited_conversations(control: Path | None = None) -> list[ConversationReport]:
    """The recent ones, newest first. All of a user's daemons share them."""
    return [each for each in client.conversations(at=control) if each.edited_by]
