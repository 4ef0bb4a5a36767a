"""Telling the user of something once, without making the caller wait."""

import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from cachefixd.accounting.once import Claims
from cachefixd.base.lru import LruCache

FOLDER = "alerted-v1"
REMEMBERED = 1000


class Notice(msgspec.Struct, kw_only=True, frozen=True):
    """A user's command gets these fields as JSON. None of them may hold prompt text."""

    kind: str  # such as "quota", "spending", "runaway", "miss" or "budget"
    key: str  # of one kind, notices with the same key are sent only once
    message: str
    account: str = ""  # its label
    session_id: str | None = None


class Notifier:
    def __init__(self, state_dir: Path) -> None:
        self.deliver: Callable[[Notice], object] | None = None  # set while the `alerts` extension is on
        self._claims = Claims(state_dir / FOLDER, REMEMBERED)
        self._seen = LruCache[str, bool](REMEMBERED)
        self._one_at_a_time = threading.Lock()

    def send(self, notice: Notice) -> None:
        """Any thread may call this, as often as it likes. A stopping daemon still delivers the notice."""
        key, deliver = f"{notice.kind} {notice.key}", self.deliver
        if deliver and not self._seen.get(key):
            self._seen.put(key, True)
            threading.Thread(target=self._send, args=(key, notice, deliver), daemon=False).start()

    def _send(self, key: str, notice: Notice, deliver: Callable[[Notice], object]) -> None:
        if self._claims.take(key):
            with self._one_at_a_time:
                deliver(notice)
