"""What a check says."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "advice", "fault"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def advice(message: str, fix: str) -> Finding:
    return Finding("advice", message, fix)


def fault(message: str, fix: str) -> Finding:
    return Finding("fault", message, fix)
