from hypothesis import given
from hypothesis import strategies as st

from cachefixd.base.pieces import Pieces

PARTS = st.lists(st.binary(max_size=12), max_size=8)


@given(PARTS, st.integers(1, 20))
def test_buffers_are_the_same_bytes_and_only_short_pieces_are_copied(parts, size):
    pieces, whole = Pieces(map(memoryview, parts)), b"".join(parts)
    assert (bytes(pieces), len(pieces)) == (whole, len(whole))
    buffers = list(pieces.buffers(size))
    assert b"".join(buffers) == whole
    assert [each for each in buffers if isinstance(each, memoryview)] == [p for p in parts if len(p) >= size]
    assert all(len(each) < 2 * size for each in buffers if isinstance(each, bytes))


def test_equality_goes_by_the_bytes():
    pieces = Pieces([b"ab", b"", bytearray(b"c")])
    assert pieces == Pieces([b"a", b"bc"]) == b"abc"
    assert pieces != Pieces([b"abd"]) and pieces != b"ab" and pieces != "abc"
