"""Extensions by state, or in a table."""

from typing import Any

from cachefixctl.term.layout import bold, columns, styled
from cachefixctl.term.text import printable

_LOOKS = {"failing": "red", "active": "green", "dormant": "plain", "on": "green", "off": "dim"}


def _state(state: str) -> str:
    return styled(state, _LOOKS.get(state, "plain"))


def by_state(extensions: Any) -> list[str]:
    names = {state: [each["name"] for each in extensions if each["state"] == state] for state in _LOOKS}
    return columns([(_state(state), ", ".join(names[state])) for state in names if names[state]], indent=2)


def table(extensions: Any) -> list[str]:
    rows = [(each["name"], _state(each["state"]), each["kind"], _about(each)) for each in extensions]
    return columns([tuple(bold(title) for title in ("NAME", "STATE", "KIND", "DOES")), *rows])


def _about(extension: Any) -> str:
    failure = f" Failing: {extension['failure']}" if extension["state"] == "failing" else ""
    return printable(extension["summary"] + failure)
