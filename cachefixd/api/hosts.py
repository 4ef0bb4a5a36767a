"""Telling Anthropic's own API from a gateway."""

from urllib.parse import urlsplit

ANTHROPIC_URL = "https://api.anthropic.com"
ANTHROPIC_HOST = "api.anthropic.com"


def is_anthropic(url: str) -> bool:
    """Only this one host counts, as it does for Claude Code. The rules of the Claude API hold there."""
    try:
        return (urlsplit(url.strip()).hostname or "").rstrip(".") == ANTHROPIC_HOST
    except ValueError:
        return False
