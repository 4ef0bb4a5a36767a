"""A bounded cache that forgets what was used longest ago."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

KeyT = TypeVar("KeyT", bound=Hashable)
T = TypeVar("T")


class LruCache(Generic[KeyT, T]):
    """The weights of its entries add up to `budget` at most, except that the newest entry always stays.

    Any thread may use it.
    """

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._entries: OrderedDict[KeyT, tuple[T, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: KeyT) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: KeyT, value: T, weight: int = 1) -> list[T]:
        """Add or replace an entry. Returns the values that were evicted to make room."""
        with self._lock:
            self._remove(key)
            self._entries[key] = value, weight
            self._weight += weight
            evicted = []
            while self._weight > self.budget and len(self._entries) > 1:
                _, (oldest, freed) = self._entries.popitem(last=False)
                self._weight -= freed
                evicted.append(oldest)
            return evicted

    def pop(self, key: KeyT) -> T | None:
        with self._lock:
            return self._remove(key)

    def newest(self) -> T | None:
        with self._lock:
            return next(reversed(self._entries.values()), (None,))[0]

    def items(self) -> list[tuple[KeyT, T]]:
        """A snapshot, the least recently used first."""
        with self._lock:
            return [(key, value) for key, (value, _) in self._entries.items()]

    def _remove(self, key: KeyT) -> T | None:
        value, weight = self._entries.pop(key, (None, 0))
        self._weight -= weight
        return value
