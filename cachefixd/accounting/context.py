"""What accounting needs from the daemon around them."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from cachefixd.api.prices import Prices


class Context(Protocol):
    state_dir: Path
    upstream: str
    prices: Prices  # replaced on reload, so read it at each use

    @property
    def clock(self) -> Callable[[], float]: ...
