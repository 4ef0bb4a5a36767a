"""An SQLite file that the daemon keeps open, whatever becomes of the disk or of others who use it."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from cachefixd.storage import sqlite
from cachefixd.storage.timeouts import TimeoutExecutor

# The wait for a lock that has already outlasted one full wait, as that of a suspended process does.
STILL_BUSY_SECONDS = 0.02

T = TypeVar("T")


class Store:
    """Methods block for a bounded time, and any thread may call them."""

    def __init__(self, path: Path, migrations: Sequence[sqlite.Migration], *pragmas: str) -> None:
        self.path = path
        self.set_aside: Path | None = None  # where the last damaged file went
        self._migrations, self._pragmas = migrations, pragmas
        self._open: tuple[sqlite3.Connection, os.stat_result] | None = None
        self._locked_out = False
        self._executor = TimeoutExecutor()

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Raises one of `sqlite.FAULTS`, as `write` does. A damaged file has then been set aside."""
        return self._executor.run(lambda: self._use(work, writing=False))

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`work` is a transaction. After a `TimeoutError` it may still be committed."""
        return self._executor.run(lambda: self._use(work, writing=True))

    def close(self) -> None:
        with suppress(OSError):
            self._executor.run(self._disconnect)

    def _use(self, work: Callable[[sqlite3.Connection], T], *, writing: bool) -> T:
        try:
            try:
                connection = self._connection()
            except sqlite3.OperationalError:
                if writing or not (bare := self._connect_bare()):
                    raise
                with closing(bare):
                    return work(bare)
            with connection:
                result = work(connection)
            if writing and self._locked_out:
                self._wait_for_locks(locked_out=False)
            return result
        except sqlite.FAULTS as error:
            self._recover(error)
            raise

    def _connection(self) -> sqlite3.Connection:
        if self._open and not _is_gone(self.path, self._open[1]):
            return self._open[0]
        self._disconnect()
        connection = sqlite.connect(self.path, self._migrations)
        self._open = (connection, self.path.stat())
        # A temporary file would need room and a descriptor.
        for pragma in ("temp_store = MEMORY", *self._pragmas):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _connect_bare(self) -> sqlite3.Connection | None:
        log = Path(f"{self.path}-wal")
        if log.exists() and log.stat().st_size:
            return None  # the file alone would be out of date
        return sqlite.connect_to_read(self.path, len(self._migrations), bare=True)

    def _recover(self, error: Exception) -> None:
        # Where the connection is not at fault it is kept, since another may not be had.
        if sqlite.error_code(error) == sqlite3.SQLITE_BUSY:
            self._wait_for_locks(locked_out=True)
        elif sqlite.error_code(error) != sqlite3.SQLITE_FULL:
            self._disconnect()
        if sqlite.is_damage(error):
            self.set_aside = sqlite.set_aside(self.path)

    def _wait_for_locks(self, *, locked_out: bool) -> None:
        self._locked_out = locked_out
        seconds = STILL_BUSY_SECONDS if locked_out else sqlite.BUSY_SECONDS
        if self._open:
            self._open[0].execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def _disconnect(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[0].close()


def _is_gone(path: Path, opened: os.stat_result) -> bool:
    """The user may have deleted the file, or another daemon set it aside."""
    try:
        return not os.path.samestat(opened, path.stat())
    except OSError as error:
        return isinstance(error, FileNotFoundError)
