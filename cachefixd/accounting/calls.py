"""The per-call records: counts and ids, never text. They are priced when read, so new prices reach back."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from cachefixd.api.account import Account
from cachefixd.api.call import Auth, Call, Thread
from cachefixd.api.quota import Quota, read_quota
from cachefixd.api.usage import Usage
from cachefixd.base.errors import UserError
from cachefixd.storage import sqlite

FILE_NAME = "calls.sqlite"
VERSION = 1
MAX_ID_BYTES = 200


class CallRecord(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    started: float
    status: int
    auth: Auth
    thread: Thread
    account: str = ""  # `Call.account`; version 0.1.0 did not record it
    session_id: str | None = None
    conversation: str | None = None
    model: str | None = None
    usage: Usage | None = None
    quota: Quota | None = None

    @classmethod
    def of(cls, call: Call) -> "CallRecord":
        return cls(
            started=call.started,
            status=call.status,
            auth=call.auth,
            thread=call.thread,
            account=call.account,
            session_id=_clipped(call.session_id),
            conversation=_clipped(call.conversation),
            model=_clipped(call.model),
            usage=call.usage,
            quota=read_quota(call),
        )

    @property
    def subscriber(self) -> bool:
        return self.auth == "subscription" or self.quota is not None

    @property
    def payer(self) -> Account:
        organization = self.quota.account if self.quota else None
        return Account.of(self.account, organization, subscriber=self.subscriber)

    def billed(self) -> list[tuple[str | None, Usage]]:
        """All that the call was charged for, by model."""
        if not self.usage:
            return []
        return [(self.model, self.usage), *((model or self.model, use) for model, use in self.usage.extras)]


def _clipped(text: str | None) -> str | None:
    return text and text.encode(errors="replace")[:MAX_ID_BYTES].decode(errors="ignore")


def calls_since(state_dir: Path, since: float) -> Iterator[CallRecord]:
    """Calls that started at `since` or later, oldest first. Raises UserError for a bad file."""
    return _select(state_dir, "WHERE started >= ? ORDER BY started, id", since)


def last_calls(state_dir: Path, count: int) -> Iterator[CallRecord]:
    """The calls recorded last, newest first."""
    return _select(state_dir, "ORDER BY id DESC LIMIT ?", count)


def kept_from(state_dir: Path) -> float:
    """When the oldest call started, if still older ones have been dropped; otherwise zero."""
    oldest = _select(state_dir, "WHERE (SELECT min(id) FROM calls) > ? ORDER BY started LIMIT 1", 1)
    return max((record.started for record in oldest), default=0)


def _select(state_dir: Path, clause: str, value: float) -> Iterator[CallRecord]:
    path = state_dir / FILE_NAME
    decode = msgspec.json.Decoder(CallRecord).decode
    try:
        if connection := sqlite.connect_to_read(path, VERSION):
            with closing(connection):
                for (record,) in connection.execute(
                    f"SELECT CAST(record AS BLOB) FROM calls {clause}", (value,)
                ):
                    yield decode(record)
    except (sqlite3.Error, OSError, ValueError) as error:
        damaged = isinstance(error, ValueError) or sqlite.is_damage(error)
        step = "Move it away to start a new one" if damaged else "Check its folder's permissions and space"
        raise UserError(f"Cannot read {path}: {error}. {step}.") from error
