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
        if not isinstance(other, bytes | Pieces):
            return NotImplemented
        return len(self) == len(other) and bytes(self) == bytes(other)

    def buffers(self, size: int) -> Iterator[bytes | memoryview]:
        """The bytes, for writing: pieces of `size` or more are not copied, and the others are joined."""
        held: list[bytes | bytearray | memoryview] = []
        filled = 0
        for piece in self._pieces:
            if held and (filled >= size or len(piece) >= size):
                yield b"".join(held)
                held, filled = [], 0
            if len(piece) >= size:
                yield memoryview(piece)
            else:
                held.append(piece)
                filled += len(piece)
        if held:
            yield b"".join(held)
