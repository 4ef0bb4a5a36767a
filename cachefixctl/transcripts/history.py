"""The calls of several config folders as one history, in which a copied session counts once."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cachefixctl.transcripts import index
from cachefixctl.transcripts.index import FileGroup
from cachefixctl.transcripts.projects import settle_folders
from cachefixctl.transcripts.threads import Thread, summarise


class History(NamedTuple):
    threads: list[Thread]
    skipped_lines: int
    unreadable: list[str]
    faults: list[str]  # what went wrong with an index


def load(folders: Sequence[Path], *, keep: bool = True) -> History:
    """Without `keep`, no index is read or written."""
    indexed = [index.load(folder, keep=keep, with_transcripts=len(folders) > 1) for folder in folders]
    shared = _shared_id_hashes([one.groups for one in indexed])
    threads: list[Thread] = []
    overlapping = []
    for group in (group for one in indexed for group in one.groups):
        if shared and not shared.isdisjoint(_id_hashes(group)):
            overlapping += group.transcripts
        else:
            threads += group.threads
    threads += summarise(overlapping)
    settle_folders(threads)
    return History(
        threads,
        sum(one.skipped_lines for one in indexed),
        [path for one in indexed for path in one.unreadable],
        [one.fault for one in indexed if one.fault],
    )


def _shared_id_hashes(folders: list[list[FileGroup]]) -> set[int]:
    """The hashes of the message ids that occur in more than one folder."""
    seen: set[int] = set()
    shared: set[int] = set()
    for groups in folders:
        own = {id_hash for group in groups for id_hash in _id_hashes(group)}
        shared |= seen & own
        seen |= own
    return shared


def _id_hashes(group: FileGroup) -> list[int]:
    chunks = (chunk for transcript in group.transcripts for chunk in transcript.chunks)
    return [id_hash for chunk in chunks for id_hash in chunk.listed_id_hashes()]
