"""Reading the calls that a session's transcripts have gained."""

import os

from cachefixctl.hooks import fastjson, files
from cachefixctl.hooks.fastjson import Json, dig, string

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_LOOK_BACK_BYTES = 256 << 10
_MAX_SEARCH_BYTES = 8 << 20


def session_files(transcript: str) -> dict[str, int]:
    """The size of a session's transcript, and of each of its subagents'."""
    paths = [transcript]
    for folder, _, names in os.walk(f"{transcript.removesuffix('.jsonl')}/subagents"):
        paths += [f"{folder}/{name}" for name in names if name.endswith(".jsonl")]
    return {path: stamp[1] for path in paths if (stamp := files.stamp(path))}


def calls_from(path: str, offset: int) -> "Iterator[tuple[int, Json]]":
    """For each whole line from `offset` on: where it ends, and its row if that is a call, else nothing."""
    with open(path, "rb", opener=files.open_regular) as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):  # the client is still writing it
                return
            offset += len(line)
            yield offset, _call(line) if b'"usage"' in line else {}


def ends_with_mention(path: str, offset: int, word: bytes) -> bool:
    """Whether `word` is in the part from `offset`, or shortly before it."""
    with open(path, "rb", opener=files.open_regular) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(offset - _LOOK_BACK_BYTES, size - _MAX_SEARCH_BYTES, 0))
        return word in file.read()


def call_id(row: Json) -> str:
    """The same in every row of a call, and in a fork's copy. Some relays give all replies one message id."""
    usage = dig(row, "message", "usage")
    counts = (
        fastjson.number(usage, name) for name in ("cache_read_input_tokens", "cache_creation_input_tokens")
    )
    return f"{string(row, 'message', 'id')} {string(row, 'requestId') or sum(counts)}"


def _call(line: bytes) -> Json:
    try:
        row = fastjson.load_object(line)
    except ValueError:
        return {}
    if row.get("type") == "progress":  # older clients keep some of a subagent's calls only here
        row = nested if isinstance(nested := dig(row, "data", "message"), dict) else {}
    is_call = row.get("type") == "assistant" and isinstance(dig(row, "message", "usage"), dict)
    return row if is_call and string(row, "message", "model") != "<synthetic>" else {}
