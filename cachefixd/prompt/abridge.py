"""Cutting the middle out of a long conversation, so that its two ends can be read quickly."""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from cachefixd.prompt.rawjson import elements, members

KEPT_TURNS = 2  # at each end


class _Role(msgspec.Struct):
    role: str


_decode_role = msgspec.json.Decoder(_Role).decode


def abridge(body: bytes) -> bytes | None:
    """The request with only its first and last turns. None if it has no others, or cannot be read."""
    view = memoryview(body)

    def turn_starts(numbers: Iterable[int]) -> Iterator[int]:
        return (offset + spans[each][0] for each in numbers if is_reply(each) and not is_reply(each - 1))

    def is_reply(number: int) -> bool:
        return _decode_role(messages[slice(*spans[number])]).role == "assistant"

    try:
        offset, end = members(view)["messages"]
        messages = view[offset:end]
        spans = elements(messages)
        later = range(1, len(spans))
        cut_from = list(islice(turn_starts(later), KEPT_TURNS))[KEPT_TURNS - 1]
        cut_to = list(islice(turn_starts(reversed(later)), KEPT_TURNS))[KEPT_TURNS - 1]
    except (ValueError, LookupError, RecursionError):
        return None
    return b"".join((view[:cut_from], view[cut_to:])) if cut_from < cut_to else None
