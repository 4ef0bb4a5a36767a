"""What pings have cost on each local day. It is on disk, so restarts and other daemons share one cap."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from cachefixd.storage import sqlite

FILE_NAME = "keep-alive.sqlite"
KEPT_DAYS = 40

_SCHEMA = "CREATE TABLE IF NOT EXISTS days (day TEXT PRIMARY KEY, dollars REAL NOT NULL)"


class Reservation(NamedTuple):
    day: str
    dollars: float


class DailyBudget:
    """Its methods do file I/O, and raise OSError with a message for the user."""

    def __init__(self, state_dir: Path, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._path = state_dir / FILE_NAME

    def reserve(self, dollars: float, cap: float) -> Reservation | None:
        """Count `dollars` as spent today, unless that would pass the cap."""
        day = time.strftime("%Y-%m-%d", time.localtime(self._clock()))
        with self._transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO days VALUES (?, 0)", (day,))
            connection.execute(
                "DELETE FROM days WHERE rowid <= (SELECT max(rowid) FROM days) - ?", (KEPT_DAYS,)
            )
            taken = connection.execute(
                "UPDATE days SET dollars = dollars + :more WHERE day = :day AND dollars + :more <= :cap",
                {"more": dollars, "day": day, "cap": cap},
            )
            return Reservation(day, dollars) if taken.rowcount else None

    def settle(self, reservation: Reservation, dollars: float) -> None:
        """Replace the reserved amount with the real cost."""
        with self._transaction() as connection:
            change = dollars - reservation.dollars
            connection.execute(
                "UPDATE days SET dollars = dollars + ? WHERE day = ?", (change, reservation.day)
            )

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with closing(sqlite.connect(self._path, [_SCHEMA])) as connection, connection:
                yield connection
        except sqlite.FAULTS as error:
            step = " Move it away to start a new one." if sqlite.is_damage(error) else ""
            raise OSError(f"no pings while the cap cannot be kept in {self._path}: {error}.{step}") from error
