"""Declaring an environment variable that overrules a setting."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cachefixd.base.defaults import switch as switch


class Variable(NamedTuple):
    name: str  # one that ends in "_" takes a number after it, and the values form a list
    setting: str  # in an extension, the name of its option
    parse: Callable[[str], object] = str  # may return None, to leave the setting alone
    # A variable that enables an extension for one purpose, such as a dump, must not start its other edits.
    # This option is set to false, unless the settings file has enabled the extension too.
    turns_off: str = ""

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(self.setting.split("."))

    def names_in(self, environ: Mapping[str, str]) -> list[str]:
        """The names under which it is set. An empty variable counts as unset."""
        if not self.name.endswith("_"):
            return [self.name] if environ.get(self.name) else []
        numbered = [name for name in environ if re.fullmatch(f"{self.name}[0-9]+", name) and environ[name]]
        return sorted(numbered, key=lambda name: int(name.removeprefix(self.name)))


def opposite(text: str) -> bool:
    return not switch(text)


def limit(text: str) -> int | None:
    """A whole number, where 0 is the same as no variable."""
    return int(text) or None


def unless_zero(text: str) -> bool | None:
    return True if text.strip() != "0" else None
