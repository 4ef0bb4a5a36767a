"""What the hooks remember: one small file per session, so that no session waits for another."""

from __future__ import annotations

import os
import time

from cachefixctl.hooks import fastjson, files
from cachefixd.base import folders
from cachefixd.base.files import make_private_folder, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachefixctl.hooks.fastjson import Json

VERSION = 1
LOCK_WAIT_SECONDS = 3  # the client ends a hook after five
DAY = 86_400

_BLANK = {
    "version": VERSION,
    "project": "",
    "transcript": "",
    "route": "",
    "lineage": "",
    "process_birth": "",
    "generation": 1,
    "peak": 0,
    "turns_above_limit": 0,
    "warned_at_tokens": 0,
    "halted_ns": 0,
    "handoff_asked": False,
    "handoff_loaded_ns": 0,
    "expiry_told": "",
}


def folder() -> str:
    return f"{folders.state_dir()}/hooks/sessions"


def _path(session: str, suffix: str) -> str:
    if not files.is_plain_name(session):
        raise ValueError("the event has no usable session_id")
    return f"{folder()}/{session}.{suffix}"


def read(session: str) -> Json:
    """A blank record for a new session. Raises for one that is damaged or of another version."""
    path = _path(session, "json")
    try:
        saved = fastjson.load_object(files.read(path))
        record = _BLANK | saved
        if saved.get("version") != VERSION or any(
            type(record[key]) is not type(_BLANK[key]) for key in _BLANK
        ):
            raise ValueError(f"not a version {VERSION} record")
    except FileNotFoundError:
        return dict(_BLANK)
    except ValueError as error:
        raise ValueError(f"{path} is {error} and was left alone: delete it to start afresh") from None
    return record


class Editing:
    """A session's record, locked, and saved on leaving. The kernel frees the lock of a process that dies."""

    def __init__(self, session: str) -> None:
        self._session = session

    def __enter__(self) -> Json:
        path = _path(self._session, "lock")
        make_private_folder(folder())
        self._lock = files.open_regular(path, os.O_RDWR | os.O_CREAT)
        try:
            _acquire(self._lock, path)
            self._before = read(self._session)
        except BaseException:
            os.close(self._lock)
            raise
        self._record = dict(self._before)
        return self._record

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None and self._record != self._before:
                write_atomically(_path(self._session, "json"), fastjson.dump(self._record))
        finally:
            os.close(self._lock)


def _acquire(descriptor: int, path: str) -> None:
    import fcntl

    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process still holds {path}") from None
            time.sleep(0.005)


def sessions() -> list[str]:
    try:
        return [name.removesuffix(".json") for name in os.listdir(folder()) if name.endswith(".json")]
    except FileNotFoundError:
        return []


def sweep(keep_seconds: float) -> None:
    """Forget idle sessions, at most once a day."""
    marker, now = f"{folders.state_dir()}/hooks/swept", time.time()
    if not os.path.isdir(folder()) or (os.path.exists(marker) and abs(now - os.path.getmtime(marker)) < DAY):
        return
    from contextlib import suppress

    write_atomically(marker, b"")
    for name in os.listdir(folder()):
        path, record = f"{folder()}/{name}", f"{folder()}/{name.partition('.')[0]}.json"
        with suppress(FileNotFoundError):
            if now - os.path.getmtime(record if os.path.exists(record) else path) > keep_seconds:
                os.unlink(path)
