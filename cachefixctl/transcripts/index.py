"""Keeping the index level with the transcripts, reading only what is new."""

import fcntl
import hashlib
import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import click
import msgspec
import zstandard

from cachefixctl.transcripts.reader import find_transcripts
from cachefixctl.transcripts.scan import RANGE_BYTES, ranges, scan
from cachefixctl.transcripts.store import SCHEMA, FileRecord, IndexTables, Signature
from cachefixctl.transcripts.threads import Thread, summarise
from cachefixctl.transcripts.transcript import PackedChunk, Transcript
from cachefixctl.transcripts.workers import Workers
from cachefixd.api.prices import Prices
from cachefixd.base import paths
from cachefixd.storage import sqlite

FINGERPRINT_BYTES = 4096
# The most work that Ctrl-C can lose.
COMMIT_SECONDS = 0.5
# Opening a file and recording it take about as long as reading this much.
FILE_OVERHEAD = 30_000
SUMMARY_BATCH_BYTES = 100_000


class History(NamedTuple):
    threads: list[Thread]
    skipped_lines: int
    unreadable: list[str]
    bytes_read: int
    fault: str | None = None  # what went wrong with the index


class _Job(NamedTuple):
    path: str
    start: int
    end: int
    file: int | None  # None for a file that is new to the index
    signature: Signature


def location(claude_dir: Path) -> Path:
    name = hashlib.sha256(os.fsencode(claude_dir.resolve())).hexdigest()[:16]
    return paths.state_dir() / "ledger" / f"{name}.sqlite"


def load(claude_dir: Path, *, keep: bool = True) -> History:
    """The figures of a config folder. Without `keep`, the index is neither read nor written."""
    projects, path = claude_dir / "projects", location(claude_dir)
    fault = None
    if keep and (os.path.exists(projects) or os.path.exists(path)):
        try:
            with _locked(path):
                return _load_or_rebuild(path, projects)
        except (sqlite3.Error, OSError) as error:
            fault = (
                f"Cannot use the index {path} ({error}), so transcripts that were deleted are left out. "
                "Check that its folder is writable and has room."
            )
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(SCHEMA)
        return _refresh(IndexTables(connection), projects)._replace(fault=fault)


def _load_or_rebuild(path: Path, projects: Path) -> History:
    def attempt() -> History:
        with closing(sqlite.connect(path, [SCHEMA])) as connection:
            return _refresh(IndexTables(connection), projects)

    try:
        return attempt()
    except (sqlite3.Error, msgspec.DecodeError, zstandard.ZstdError) as error:
        if isinstance(error, sqlite3.Error) and not sqlite.is_damage(error):
            raise
    # Kept, since it may be the only record of deleted transcripts.
    kept = sqlite.set_aside(path)
    fault = f"The index was damaged, so it was rebuilt from the remaining transcripts. The old one is {kept}."
    return attempt()._replace(fault=fault)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """A second run waits, and then finds its work done."""
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            click.echo("Waiting for another ledger run to finish with the index…", err=True)
            fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _refresh(tables: IndexTables, projects: Path) -> History:
    found, unreadable = find_transcripts(projects)
    root = os.path.join(projects, "")
    known = tables.files()
    jobs: list[_Job] = []
    for path, status in found.items():
        record, signature = known.pop(path[len(root) :], None), Signature.of(status)
        if record and record.signature == signature:
            if record.gone:
                tables.set_gone(record.id, False)
        elif record or signature.size:
            try:
                jobs += _plan(path, signature, record)
            except OSError:
                unreadable.append(path)
    for name, record in known.items():
        if not record.gone and not (root + name).startswith(tuple(unreadable)):
            tables.set_gone(record.id, True)
    # On a first run the list prices have yet to be extracted.
    with Workers(meanwhile=Prices) as workers:
        unreadable += _read(tables, workers, jobs, root)
        _summarise(tables, workers)
    threads, skipped = [], 0
    decode = msgspec.msgpack.Decoder(list[Thread]).decode
    for lines, encoded in tables.summaries():
        skipped += lines
        threads += decode(encoded)
    return History(threads, skipped, sorted(unreadable), sum(job.end - job.start for job in jobs))


def _plan(path: str, now: Signature, record: FileRecord | None) -> list[_Job]:
    start, file = 0, None
    if record:
        if now.inode == record.signature.inode and now.size > record.signature.size:
            with open(path, "rb") as opened:
                start = record.offset if _fingerprint(opened, record.offset) == record.fingerprint else 0
        # A new file under the name of a deleted one does not cancel its history.
        file = record.id if start or not record.gone else None
    return [_Job(path, *cut, file, now) for cut in ranges(path, start, now.size)]


def _fingerprint(file: BinaryIO, end: int) -> bytes:
    """A digest of both ends of what has been read."""
    size = min(end, FINGERPRINT_BYTES)
    return hashlib.sha256(
        os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, end - size)
    ).digest()


def _read(tables: IndexTables, workers: Workers, jobs: list[_Job], root: str) -> list[str]:
    """Returns the files that could not be read."""
    sizes = [job.end - job.start + FILE_OVERHEAD for job in jobs]
    results = workers.map(_scan_job, zip(jobs, sizes, strict=True), RANGE_BYTES)
    hidden = not sys.stderr.isatty() or sum(sizes) < 4 * RANGE_BYTES
    failed: dict[str, None] = {}
    added: dict[str, int] = {}
    committed = time.monotonic()
    with click.progressbar(
        length=sum(sizes), label="Reading transcripts", file=sys.stderr, hidden=hidden
    ) as bar:
        for job, size, result in zip(jobs, sizes, results, strict=True):
            bar.update(size)
            if result is None or job.path in failed:
                failed[job.path] = None
                continue
            chunks, fingerprint = result
            # Until its last range is in, a file looks like one that has grown since.
            state = (*job.signature._replace(size=job.end), chunks[-1].end, fingerprint)
            if file := job.file or added.get(job.path):
                tables.update(file, state, chunks)
            else:
                added[job.path] = tables.add(job.path[len(root) :], state, chunks)
            if time.monotonic() - committed > COMMIT_SECONDS:
                tables.commit()
                committed = time.monotonic()
    tables.commit()
    return [path for path in failed if os.path.exists(path)]


def _scan_job(job: _Job) -> tuple[list[PackedChunk], bytes] | None:
    try:
        with open(job.path, "rb", buffering=0) as file:
            chunks = scan(file, job.start, job.end)
            return [PackedChunk.of(chunk) for chunk in chunks], _fingerprint(file, chunks[-1].end)
    except OSError:
        return None


def _summarise(tables: IndexTables, workers: Workers) -> None:
    file_groups = tables.unsummarised()
    jobs = (
        (files, sum(len(chunk.body) for file in files for chunk in file.chunks))
        for files in file_groups.values()
    )
    for file_group, summary in zip(
        file_groups, workers.map(_summary_job, jobs, SUMMARY_BATCH_BYTES), strict=True
    ):
        tables.put_summary(file_group, *summary)
    tables.commit()


def _summary_job(transcripts: list[Transcript]) -> tuple[int, bytes]:
    skipped = sum(chunk.skipped for each in transcripts for chunk in each.chunks)
    return skipped, msgspec.msgpack.encode(summarise(transcripts))
