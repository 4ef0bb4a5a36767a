"""The index's tables.

`chunks` is the record: it stays when the client deletes a transcript. `summaries` is derived from it.
Files that share a message id are one family, and a family is always summarised as a whole.
"""

import os
import sqlite3
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec.structs import astuple

from cachefixctl.transcripts.threads import SUMMARY_VERSION
from cachefixctl.transcripts.transcript import PackedChunk, Transcript

VERSION = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, path BLOB NOT NULL, family INTEGER, gone INTEGER NOT NULL DEFAULT 0,
    inode TEXT, size INTEGER, modified INTEGER, changed INTEGER, offset INTEGER, fingerprint BLOB);
CREATE INDEX IF NOT EXISTS files_by_family ON files (family);
CREATE TABLE IF NOT EXISTS parts (
    file INTEGER, start INTEGER, end INTEGER, skipped INTEGER, attached_tokens INTEGER, skill_tokens INTEGER,
    last_call REAL, marks BLOB, body BLOB, UNIQUE (file, start));
CREATE TABLE IF NOT EXISTS marks (mark INTEGER PRIMARY KEY, file INTEGER);
CREATE TABLE IF NOT EXISTS summaries (
    family INTEGER PRIMARY KEY, edition INTEGER, skipped INTEGER, threads BLOB)
"""


class Signature(NamedTuple):
    """While this stays the same, so does the file."""

    inode: str  # SQLite's integers are signed
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Signature":
        return cls(str(status.st_ino), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


# A signature, then how far the file has been read and the fingerprint of that much.
State = tuple[str, int, int, int, int, bytes]


class FileRecord(NamedTuple):
    id: int
    gone: bool
    signature: Signature
    offset: int
    fingerprint: bytes


class IndexTables:
    """Paths are relative to the `projects` folder. The caller commits."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self.commit = connection.commit
        # Marks land all over their table, and the default 2 MB would keep spilling to disk.
        self._run("PRAGMA cache_size = -12000")

    def files(self) -> dict[str, FileRecord]:
        """The newest record of each path."""
        rows = self._run(
            "SELECT path, id, gone, offset, fingerprint, inode, size, modified, changed "
            "FROM files ORDER BY id"
        )
        return {
            os.fsdecode(row[0]): FileRecord(row[1], row[2], Signature(*row[5:]), *row[3:5]) for row in rows
        }

    def set_gone(self, file: int, gone: bool) -> None:
        self._run("UPDATE files SET gone = ? WHERE id = ?", (gone, file))

    def add(self, path: str, state: State, chunks: list[PackedChunk]) -> int:
        """Record a new file, in a family of its own until it shares a call."""
        inserted = self._run(
            "INSERT INTO files (path, family, inode, size, modified, changed, offset, fingerprint) "
            "VALUES (?, (SELECT coalesce(max(id), 0) + 1 FROM files), ?, ?, ?, ?, ?, ?)",
            (os.fsencode(path), *state),
        )
        file = inserted.lastrowid or 0
        if related := self._add_chunks(file, chunks):
            self._join({file, *related})
        return file

    def update(self, file: int, state: State, chunks: list[PackedChunk]) -> None:
        """Replace what is known of `file` from the first of `chunks` on."""
        self._run("DELETE FROM parts WHERE file = ? AND start >= ?", (file, chunks[0].start))
        self._run(
            "UPDATE files SET gone = 0, inode = ?, size = ?, modified = ?, changed = ?, offset = ?, "
            "fingerprint = ? WHERE id = ?",
            (*state, file),
        )
        (file_group,) = self._run("SELECT family FROM files WHERE id = ?", (file,)).fetchone()
        self._join({file_group, *self._add_chunks(file, chunks)})

    def _add_chunks(self, file: int, chunks: list[PackedChunk]) -> list[int]:
        """Returns the families that may hold some of the same calls."""
        id_hashes: set[int] = set()
        for chunk in chunks:
            self._run(
                "INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (file, *astuple(chunk))
            )
            id_hashes.update(chunk.listed_id_hashes())
        listed = str(list(id_hashes))
        added = self._run("INSERT OR IGNORE INTO marks SELECT value, ? FROM json_each(?)", (file, listed))
        if added.rowcount == len(id_hashes):
            return []
        related = self._run(
            "SELECT DISTINCT family FROM json_each(?) CROSS JOIN marks ON mark = value "
            "CROSS JOIN files ON files.id = file",
            (listed,),
        )
        return [file_group for (file_group,) in related]

    def _join(self, file_groups: set[int]) -> None:
        """Make them one, which has yet to be summarised."""
        eldest = min(file_groups)
        for file_group in file_groups:
            self._run("DELETE FROM summaries WHERE family = ?", (file_group,))
            if file_group != eldest:
                self._run("UPDATE files SET family = ? WHERE family = ?", (eldest, file_group))

    def unsummarised(self) -> dict[int, list[Transcript]]:
        rows = self._run(
            "SELECT family, path, modified, parts.* FROM files CROSS JOIN parts ON file = id "
            "WHERE family NOT IN (SELECT family FROM summaries WHERE edition = ?) ORDER BY id, start",
            (SUMMARY_VERSION,),
        )
        file_groups: dict[int, list[Transcript]] = {}
        for (file_group, path, modified, _), chunks in groupby(rows, itemgetter(0, 1, 2, 3)):
            name = path.decode(errors="replace")
            project = name.partition(os.sep)[0] if os.sep in name else ""
            packed = [PackedChunk(*chunk[4:]) for chunk in chunks]
            file_groups.setdefault(file_group, []).append(Transcript(name, project, modified / 1e9, packed))
        for transcripts in file_groups.values():
            transcripts.sort(key=attrgetter("path"))
        return file_groups

    def put_summary(self, file_group: int, skipped: int, threads: bytes) -> None:
        self._run(
            "INSERT OR REPLACE INTO summaries VALUES (?, ?, ?, ?)",
            (file_group, SUMMARY_VERSION, skipped, threads),
        )

    def summaries(self) -> sqlite3.Cursor:
        """For each family, its skipped lines and its encoded threads."""
        return self._run("SELECT skipped, threads FROM summaries")
