from hypothesis import given
from hypothesis import strategies as st

from cachefixd.base.pieces import Pieces

PARTS = st.lists(st.binary(max_size=12), max_size=8)


@given(PARTS, st.integers(1, 20))
def test_chunks_are_the_same_bytes_in_even_sizes(parts, size):
    pieces, whole = Pieces(map(memoryview, parts)), b"".join(parts)
    assert (bytes(pieces), len(pieces)) == (whole, len(whole))
    assert list(pieces.chunks(size)) == [whole[start : start + size] for start in range(0, len(whole), size)]


def test_equality_goes_by_the_bytes():
    pieces = Pieces([b"ab", b"", bytearray(b"c")])
    assert pieces == Pieces([b"a", b"bc"]) == b"abc"
    assert pieces != Pieces([b"abd"]) and pieces != b"ab" and pieces != "abc"
