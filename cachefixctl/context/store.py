"""The index's tables.

`outlines` is the record, which stays when the client deletes a transcript. `tracks` is derived from it and
from the ledger's calls, for each group of files that share calls.
"""

import os
import sqlite3
from typing import Any, NamedTuple, TypeVar

import msgspec

from cachefixctl.transcripts.store import Signature
from cachefixctl.transcripts.transcript import compress, decompress

Value = TypeVar("Value")

MIGRATIONS = (
    """
    CREATE TABLE outlines (
        path BLOB PRIMARY KEY, inode TEXT, size INTEGER, modified INTEGER, changed INTEGER,
        offset INTEGER, fingerprint BLOB, body BLOB);
    CREATE TABLE tracks (first_path BLOB PRIMARY KEY, digest BLOB, body BLOB)
    """,
)


class Progress(NamedTuple):
    """How far a file has been read."""

    signature: Signature
    offset: int  # where reading can go on; 0 if the file must be read whole
    fingerprint: bytes


def pack(value: object) -> bytes:
    return compress(msgspec.msgpack.encode(value))


def unpack(body: bytes, kind: type[Value]) -> Value:
    return msgspec.msgpack.decode(decompress(body), type=kind)


class Tables:
    """Each write is committed at once, so an interrupted run keeps its work and none waits for another."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def progress(self) -> dict[str, Progress]:
        rows = self._connection.execute(
            "SELECT path, offset, fingerprint, inode, size, modified, changed FROM outlines"
        )
        return {os.fsdecode(row[0]): Progress(Signature(*row[3:]), row[1], row[2]) for row in rows}

    def outline(self, path: str) -> bytes | None:
        return self._body("SELECT body FROM outlines WHERE path = ?", os.fsencode(path))

    def put_outline(self, path: str, progress: Progress, body: bytes) -> None:
        values = (os.fsencode(path), *progress.signature, progress.offset, progress.fingerprint, body)
        with self._connection:
            self._connection.execute(
                "INSERT OR REPLACE INTO outlines VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values
            )

    def tracks(self, first_path: str, digest: bytes) -> bytes | None:
        query = "SELECT body FROM tracks WHERE first_path = ? AND digest = ?"
        return self._body(query, os.fsencode(first_path), digest)

    def put_tracks(self, first_path: str, digest: bytes, body: bytes) -> None:
        with self._connection:
            values = (os.fsencode(first_path), digest, body)
            self._connection.execute("INSERT OR REPLACE INTO tracks VALUES (?, ?, ?)", values)

    def _body(self, query: str, *values: Any) -> bytes | None:
        row = self._connection.execute(query, values).fetchone()
        return row[0] if row else None
