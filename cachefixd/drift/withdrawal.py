"""Whether a new version of a text lacks anything that the old one said.

What a person or a program takes away may be a secret or a revoked permission. A repair would go on sending
it, so such a change is never repaired.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any

# A line is sought among this many that begin like it, which keeps the time linear.
_CONTINUATIONS_TRIED = 32


def taken_away(old: str, new: str | Counter[str]) -> str | None:
    """The first line of `old` that `new` does not have as often. Moved, indented or continued is not gone."""
    before, after = count_lines(old), count_lines(new) if isinstance(new, str) else new
    missing = {line: count - after[line] for line, count in before.items() if count > after[line]}
    if not missing:
        return None
    spare = after - before
    ordered = sorted(spare)
    for line, count in missing.items():
        start = bisect_left(ordered, line)
        for longer in ordered[start : start + _CONTINUATIONS_TRIED]:
            # A line that lost its start may have lost a "never", so only a continuation counts.
            if longer.startswith(line) and longer[len(line)] in " ,;:.":
                taken = min(count, spare[longer])
                count, spare[longer] = count - taken, spare[longer] - taken
        if count:
            return line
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


def count_lines(text: str) -> Counter[str]:
    return Counter(filter(None, map(str.strip, text.split("\n"))))
