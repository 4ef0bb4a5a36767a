"""Recognising, without reading it whole, a request that only appends one turn to the request before.

It errs on the safe side: a body that differs in any other way, however harmless, is not recognised.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from cachefixd.prompt.rawjson import Buffer, Splice, elements, members, quick_hash, spliced
from cachefixd.prompt.request import Prompt
from cachefixd.prompt.turns import Turn

# A longer turn is left to the reader, which takes it off the event loop.
TURN_BYTES = 256 << 10

# Older clients put a checksum of each request in the attribution block, which is no part of the prefix.
_CHECKSUM = re.compile(rb"(?<= cch=)\w{5}(?=;)")


class AppendedTurn(NamedTuple):
    json: bytes  # its messages, as an array
    roles: list[str]  # of those that follow the reply
    blocks: int  # in this turn and the one before


class _Range(NamedTuple):
    """Bytes that must come again. Offsets count from the end of the body if they are negative."""

    start: int
    end: int | None
    hash: int


class _Message(msgspec.Struct, gc=False):
    role: str
    content: list[msgspec.Raw] | str


_decode_messages = msgspec.json.Decoder(list[_Message]).decode


class ExpectedBytes:
    """Hashes of a request as it will look inside the next one. It holds none of its text."""

    def __init__(self, body: bytes, prompt: Prompt) -> None:
        view, turn, start = memoryview(body), prompt.turns[-1], prompt.starts[-1]
        end = start + turn.size
        self._blocks, self._ending_size = len(turn.types), len(body) - end
        ranges: list[tuple[int, int | None]] = [(0, start), (-self._ending_size, None)]
        if checksum := _CHECKSUM.search(prompt.billing or b""):
            at = body.index(checksum.string, prompt.spans["system"][0]) - len(body)
            if at > -self._ending_size:
                ranges[1:] = (-self._ending_size, at + checksum.start()), (at + checksum.end(), None)
        self._unchanged = [_Range(first, last, quick_hash(view[first:last])) for first, last in ranges]
        forms: set[bytes] = set()
        # The last turn may be a reply that the model is to continue, and then nothing is appended.
        if turn.summaries and turn.size <= TURN_BYTES:
            with suppress(ValueError, RecursionError):  # as for a repeated key, which the reader lets pass
                forms = _later_forms(view[start:end], turn)
        self._last_turn = [(start, start + len(form), quick_hash(form)) for form in forms]

    def appended_turn(self, body: bytes) -> AppendedTurn | None:
        view, end = memoryview(body), len(body) - self._ending_size
        for first, start, expected in self._last_turn:
            if start < end <= start + TURN_BYTES and quick_hash(view[first:start]) == expected:
                break
        else:
            return None
        for each in self._unchanged:
            if quick_hash(view[each.start : each.end]) != each.hash:
                return None
        if body[start] != ord(","):
            return None
        json = b"[%b]" % body[start + 1 : end]
        try:
            messages = _decode_messages(json)
        except (ValueError, RecursionError):
            return None
        roles = [message.role for message in messages]
        if len(roles) < 2 or roles[0] != "assistant" or "assistant" in roles[1:]:
            return None
        blocks = sum([1 if isinstance(each.content, str) else len(each.content) for each in messages])
        return AppendedTurn(json, roles[1:], self._blocks + blocks)


def _later_forms(raw: Buffer, turn: Turn) -> set[bytes]:
    """The turn as it is, without its markers, and with a lone text that was marked as a plain string."""
    unmarked: list[Splice] = []
    as_string: list[Splice] = []
    for message, (start, end) in zip(turn.messages, turn.spans, strict=True):
        if not message.markers:
            continue
        first, last = (start + offset for offset in members(raw[start:end])["content"])
        blocks = elements(raw[first:last])
        for index in message.markers:
            at = first + blocks[index][0]
            fields = members(raw[at : first + blocks[index][1]])
            marker = fields["cache_control"]
            if before := [value_end for _, value_end in fields.values() if value_end < marker[0]]:
                removal = at + max(before), at + marker[1], b""
                unmarked.append(removal)
                if message.types == ("text",) and len(fields) == 3:
                    removal = first, last, bytes(raw[at + fields["text"][0] : at + fields["text"][1]])
                as_string.append(removal)
    return {b"".join(spliced(raw, splices)) for splices in ([], unmarked, as_string)}
