"""Whether a new version of a text lacks anything that the old one said.

What a person or a program takes away may be a secret or a revoked permission. A repair would go on sending
it, so such a change is never repaired.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any


def taken_away(old: str, new: str) -> str | None:
    """The first line of `old` that `new` does not have as often. Moved, indented or continued is not gone."""
    before, after = _lines(old), _lines(new)
    missing = before - after
    if not missing:
        return None
    longer = sorted((after - before).elements())
    used: set[int] = set()
    for line in missing.elements():
        # A line that lost its start may have lost a "never", so only a continuation counts.
        at = bisect_left(longer, f"{line} ")
        while at in used:
            at += 1
        if at == len(longer) or not longer[at].startswith(f"{line} "):
            return line
        used.add(at)
    return None


def as_text(value: Any) -> str:
    """A JSON value's keys and leaves, each on its own lines, for `taken_away`."""
    return "\n".join(_leaves(value))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from _leaves(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner)
    else:
        yield str(value)


def _lines(text: str) -> Counter[str]:
    return Counter(filter(None, map(str.strip, text.split("\n"))))
