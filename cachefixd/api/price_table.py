"""Anthropic's list prices, taken from genai-prices.

That library is slow to import and stays in memory, so its table is kept as JSON. One copy ships beside this
file, and is used if it came from the installed version. For any other version, a child process reads the
library once, and the result is kept in the user's cache folder.

To renew the shipped copy: python -m cachefixd.api.price_table > cachefixd/api/list_prices.json
"""

import functools
import gc
import json
import os
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

FORMAT = 1
SHIPPED = os.path.join(os.path.dirname(__file__), "list_prices.json")

_PRICE_NAMES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")

# For each model, rows of (prompt size above which the row applies, then the fields of `Rates`).
Table = dict[str, list[list[float]]]


@functools.cache
def load() -> tuple[Table, float]:
    """The table, and the time of the next announced change. Raises OSError if the library cannot be read."""
    if shipped := _read(SHIPPED):
        return shipped

    import subprocess

    from cachefixd.base import paths
    from cachefixd.base.files import write_atomically

    path = paths.cache_dir() / "prices.json"
    if kept := _read(path):
        return kept
    # -P: hooks run in the user's project, whose modules must not be imported.
    child = subprocess.run([sys.executable, "-P", __file__], stdin=subprocess.DEVNULL, capture_output=True)
    if child.returncode:
        raise OSError("genai-prices could not be read")
    fresh = json.loads(child.stdout)
    with suppress(OSError):
        write_atomically(path, child.stdout)
    return _checked(fresh["models"]), fresh["until"]


def library_file() -> str:
    """A file that is replaced when the library is upgraded."""
    spec = find_spec("genai_prices")
    if not spec or not spec.origin:
        raise OSError("genai-prices is not installed")
    return spec.origin


def _read(path: str | os.PathLike[str]) -> tuple[Table, float] | None:
    """None if the file is missing, damaged, out of date or from another version of the library."""
    source = _source()
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError), open(path, "rb") as file:
        kept = json.load(file)
        if kept["source"] == source and time.time() < kept["until"]:
            return _checked(kept["models"]), kept["until"]
    return None


def _source() -> list[int | str]:
    """The format, and the library's version from its `.dist-info` folder. `importlib.metadata` is slow."""
    beside = os.listdir(os.path.dirname(os.path.dirname(library_file())))
    return [FORMAT, *sorted(name for name in beside if name.startswith("genai_prices-"))]


def _checked(models: dict[str, Any]) -> Table:
    return {
        model: [[float(row[index]) for index in range(1 + len(_PRICE_NAMES))] for row in rows]
        for model, rows in models.items()
    }


def _extract() -> dict[str, Any]:
    """Today's table, and when the next announced change takes effect."""
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    now = datetime.now(UTC)
    table: Table = {}
    changes = [sys.float_info.max]
    for model in next(provider.models for provider in providers if provider.id == "anthropic"):
        prices = [getattr(model.get_prices(now), name) for name in _PRICE_NAMES]
        if None in prices:  # a model from before prompt caching
            continue
        starts = {0} | {tier.start for price in prices for tier in getattr(price, "tiers", ())}
        table[model.id] = [[start, *(_at(price, start) for price in prices)] for start in sorted(starts)]
        for dated in model.prices if isinstance(model.prices, list) else ():
            if (day := getattr(dated.constraint, "start_date", None)) and day > now.date():
                changes.append(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
    return {"source": _source(), "until": min(changes), "models": table}


def _at(price: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(price, "base", price))


if __name__ == "__main__":
    gc.disable()
    print(json.dumps(_extract()), flush=True)
    os._exit(0)  # the parent is waiting, and the interpreter's clean-up is slow
