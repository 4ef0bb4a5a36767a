"""Finding transcripts, and reading their calls without the index."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cachefixctl.transcripts.calls import TranscriptCall
from cachefixctl.transcripts.dedupe import Ownership
from cachefixctl.transcripts.scan import ranges, scan
from cachefixctl.transcripts.transcript import PackedChunk, Transcript


class Listing(NamedTuple):
    files: dict[str, os.stat_result]
    unreadable: list[str]


def find_transcripts(folder: Path) -> Listing:
    """The transcripts at any depth. Links are followed, but no folder is entered twice."""
    listing = Listing({}, [])
    waiting = [str(folder)]
    linked: list[str] = []  # entered last, so that a folder that is also linked to is found by its real name
    entered: set[tuple[int, int]] = set()
    while waiting or linked:
        path = (waiting or linked).pop()
        try:
            status = os.stat(path)
            if (status.st_dev, status.st_ino) in entered:
                continue
            entered.add((status.st_dev, status.st_ino))
            entries = list(os.scandir(path))
        except OSError as error:
            _note_unreadable(listing, path, error)
            continue
        for entry in entries:
            try:
                if entry.is_dir():
                    (linked if entry.is_symlink() else waiting).append(entry.path)
                elif entry.name.endswith(".jsonl") and entry.name != "journal.jsonl" and entry.is_file():
                    listing.files[entry.path] = entry.stat()
            except OSError as error:
                _note_unreadable(listing, entry.path, error)
    return listing


def _note_unreadable(listing: Listing, path: str, error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        listing.unreadable.append(path)


def read_calls(sources: Path | Iterable[Path]) -> list[TranscriptCall]:
    """The calls in transcript files or config folders, each once, oldest first. Nothing is written."""
    paths = [sources] if isinstance(sources, Path) else sources
    transcripts = [_read(path) for source in paths for path in _files_in(source)]
    ownership = Ownership(transcripts)
    calls = [call for file in range(len(transcripts)) for call, owned in ownership.walk(file) if owned]
    return sorted(calls, key=lambda call: call.at)


def _files_in(source: Path) -> Iterator[str]:
    if not source.is_dir():
        yield str(source)
    else:
        projects = source / "projects"
        yield from sorted(find_transcripts(projects if projects.is_dir() else source).files)


def _read(path: str) -> Transcript:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        chunks = [
            PackedChunk.of(chunk) for cut in ranges(path, 0, status.st_size) for chunk in scan(file, *cut)
        ]
    return Transcript(path, "", status.st_mtime, chunks)
