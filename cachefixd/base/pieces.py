"""A long string of bytes that is held in pieces, so that editing it copies nothing."""

from collections.abc import Iterable, Iterator


class Pieces:
    """Usually views of a request's body, with replacements between them. `bytes()` makes a joined copy."""

    __slots__ = ("_length", "_pieces")

    def __init__(self, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
        self._pieces = tuple(pieces)
        self._length = sum(map(len, self._pieces))

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces)

    def __eq__(self, other: object) -> bool:
        """Compares the bytes, wherever the pieces begin and end."""
        if isinstance(other, bytes):
            other = Pieces([other])
        if not isinstance(other, Pieces):
            return NotImplemented
        pairs = zip(self.chunks(), other.chunks(), strict=True)
        return len(self) == len(other) and all(ours == theirs for ours, theirs in pairs)

    def chunks(self, size: int = 256 * 1024) -> Iterator[bytes]:
        """The bytes in chunks of `size`, of which only the last may be shorter."""
        held: list[memoryview] = []
        room = size
        for piece in self._pieces:
            rest = memoryview(piece)
            while len(rest) >= room:
                yield b"".join([*held, rest[:room]])
                held, rest, room = [], rest[room:], size
            held.append(rest)
            room -= len(rest)
        if room < size:
            yield b"".join(held)
