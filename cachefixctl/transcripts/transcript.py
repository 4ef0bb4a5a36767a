"""A scanned transcript in the compact form that the index keeps, and that passes between processes."""

import threading
from array import array
from collections.abc import Sequence
from zlib import crc32

import msgspec
import zstandard
from msgspec import Struct

from cachefixctl.transcripts.calls import TranscriptCall
from cachefixctl.transcripts.scan import Chunk

_decode_body = msgspec.msgpack.Decoder(tuple[list[TranscriptCall], dict[str, int]]).decode


class _Codec(threading.local):
    """Making these takes longer than using them on a small part, and threads cannot share them."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_CODEC = _Codec()


class PackedChunk(Struct, array_like=True, gc=False):
    start: int
    end: int
    skipped: int
    attached_tokens: int
    skill_tokens: int
    last_call: float
    id_hashes: (
        bytes  # a checksum of each call's message id; equal ones say that two calls are worth comparing
    )
    body: bytes

    @classmethod
    def of(cls, chunk: Chunk) -> "PackedChunk":
        body = msgspec.msgpack.encode((chunk.calls, chunk.pending))
        return cls(
            chunk.start,
            chunk.end,
            chunk.skipped,
            chunk.attached_tokens,
            chunk.skill_tokens,
            max([call.at for call in chunk.calls], default=0.0),
            array("I", [crc32(call.message_id.encode()) for call in chunk.calls]).tobytes(),
            _CODEC.compress(body),
        )

    def listed_id_hashes(self) -> Sequence[int]:
        return array("I", self.id_hashes)

    def unpack(self) -> tuple[list[TranscriptCall], dict[str, int]]:
        """The part's `calls` and `pending`."""
        return _decode_body(_CODEC.decompress(self.body))


class Transcript(Struct, array_like=True, gc=False):
    path: str
    project: str
    modified: float
    chunks: list[PackedChunk]

    def injected_tokens(self) -> tuple[int, int]:
        """The size of the skill listing, and of all that was attached before the first call."""
        attached = 0
        for each in self.chunks:
            attached += each.attached_tokens
            if each.id_hashes:
                break
        return max(each.skill_tokens for each in self.chunks), attached
