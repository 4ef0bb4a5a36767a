"""The fields of a transcript row that hold what the model was sent."""

import json
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from cachefixctl.transcripts.rows import DECODE_ERRORS, whole_objects

# Text that is nested deeper is left out, so that no row can exhaust the stack.
DEEPEST = 50


class Block(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: "list[Block] | str | dict[str, Any] | None" = None


class Message(Struct, gc=False):
    id: str | None = None
    content: list[Block] | str | None = None


class Shape(Struct, gc=False):
    system: list[Block] | str | None = None
    tools: list[dict[str, Any]] | None = None


class Row(Struct, rename="camel", gc=False):
    type: str | None = None
    subtype: str | None = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    request_id: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    message: Message | None = None
    attachment: dict[str, Any] | None = None
    rendered: Any = None  # an attachment as the model saw it
    shape_hash: str | None = None
    shape: Shape | None = None


_decode = msgspec.json.Decoder(Row).decode


def decode(line: bytes) -> tuple[list[Row], bool]:
    """The rows of a line, and whether it held anything else. Tokens of a lost row count as not attributed."""
    try:
        return [_decode(line)], False
    except DECODE_ERRORS:
        values, is_damaged = whole_objects(line)
    found = []
    for value in values:
        with suppress(*DECODE_ERRORS):
            # Encoding again replaces unpaired surrogates.
            found.append(_decode(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
    return found, is_damaged


def text_of(value: object, depth: int = 0) -> str:
    """All the strings in a JSON value."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list) or depth > DEEPEST:
        return ""
    return "\n".join([text_of(each, depth + 1) for each in value])
