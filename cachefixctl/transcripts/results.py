"""Recognising a large tool result without parsing it all. Such rows fill a transcript, and hold no figure.

Only the line's outline is parsed: the bytes around each place where an object opens, and the end. That keeps
every opening, so the outline of a torn row cannot close. Whatever fails here is parsed in full.
"""

import sys
from collections.abc import Callable
from importlib import import_module

from cachefixctl.transcripts import rows

find: Callable[[bytes, bytes, int, int], int]
try:
    # Below this size it is quicker to parse the line.
    find, LARGE = import_module("stringzilla").find, 10_000
except ImportError:  # it has no wheels for the newest Python, and the built-in search is slower than parsing
    find, LARGE = bytes.find, sys.maxsize

# Room for the short fields that the client writes around a long text.
MARGIN = 600
MOST_OBJECTS = 32
TOOL_RESULT = rows.Typed("tool_result")


def is_whole_result(block: bytes, start: int, end: int) -> bool:
    """Whether the line is one row, with a tool's result or its progress, and no call."""
    if not block.startswith(b'{"', start) or find(block, b'"usage"', start, end) >= 0:
        return False
    try:
        row = rows.decode(_outline(block, start, end))
    except rows.DECODE_ERRORS:
        return False
    content = row.message and row.message.content
    return row.type == "progress" or (row.type == "user" and type(content) is list and TOOL_RESULT in content)


def _outline(block: bytes, start: int, end: int) -> bytes:
    """Empty for a line with too many objects. No cut leaves half of an escape behind."""
    pieces, kept, place = [], start, start
    for _ in range(MOST_OBJECTS):
        # Inside a string a quote is escaped, so the search passes over text that looks like JSON.
        opening = find(block, b'{"', place + 1, end)
        previous, place = place, end if opening < 0 else opening
        if place - previous > 2 * MARGIN:
            pieces.append(block[kept : previous + MARGIN].lstrip(b'\\"').rstrip(b"\\"))
            kept = place - MARGIN
        if opening < 0:
            return b"".join([*pieces, block[kept:end].lstrip(b'\\"')])
    return b""
