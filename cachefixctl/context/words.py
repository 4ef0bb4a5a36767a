"""Reducing text to what may be stored: digests of its words, and the program that a command runs."""

import re
from collections.abc import Iterator
from zlib import crc32

_SEPARATE = bytes(byte if chr(byte).isalnum() and byte < 128 or byte == 95 else 32 for byte in range(256))
# snake_case or camelCase. The model could not have guessed such a word, as it could a plain one.
_CODE_LIKE = re.compile(rb"[A-Za-z0-9]_[A-Za-z0-9]|[a-z][A-Z]").search
SHORTEST_WORD = 6

_VALUE = r"""(?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\.|[^\s;&|"'\\()`])*+"""
# What may come before the program: a comment, a change of folder, a variable, or an opening bracket.
_PRELUDE = rf"(?:[\s;&(]|#[^\n]*+|cd\s+{_VALUE}|(?:export\s+)?\w+=(?:\$\(|{_VALUE}))*+"
_PROGRAM = re.compile(rf"{_PRELUDE}(?:[\w.~$-]*+/)*+([A-Za-z_][\w.+-]{{0,39}})(?=[\s;&|)]|$)")
OTHER_PROGRAM = "(other)"


def digest(text: str) -> int:
    return crc32(text.encode())


def every_word(text: str) -> Iterator[int]:
    return map(crc32, _words(text))


def code_like_words(text: str) -> list[int]:
    return [crc32(word) for word in _words(text) if len(word) >= SHORTEST_WORD and _CODE_LIKE(word)]


def _words(text: str) -> set[bytes]:
    return set(text.encode().translate(_SEPARATE).split())


def program(command: str) -> str:
    """The name of the first program in a shell command, and never one of its arguments."""
    found = _PROGRAM.match(command)
    return found[1] if found else OTHER_PROGRAM
