"""Finding one session's project from its transcript, without the index."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from cachefixctl.transcripts.folders import config_folders, project_folders
from cachefixctl.transcripts.projects import project_folder

# A transcript can begin with rows that are not messages, and name no working directory.
_SEARCHED_ROWS = 50


class _Row(msgspec.Struct):
    cwd: str | None = None


def project_of_session(session: str) -> str | None:
    """The project's real folder. None if the session has no transcript, as a program's has not."""
    if not re.fullmatch(r"[\w-]{1,100}", session):  # any client can choose the id, and it goes into a path
        return None
    for folder in config_folders():
        for projects in project_folders(folder):
            for transcript in projects.glob(f"*/{session}.jsonl"):
                if cwd := _working_directory(transcript):
                    return project_folder(cwd, transcript.parent.name)
    return None


def _working_directory(transcript: Path) -> str | None:
    with suppress(OSError), transcript.open("rb") as rows:
        for row in islice(rows, _SEARCHED_ROWS):
            with suppress(ValueError, RecursionError):
                if cwd := msgspec.json.decode(row, type=_Row).cwd:
                    return cwd
    return None
