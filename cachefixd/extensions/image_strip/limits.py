"""What the API accepts of images, and what they cost."""

import functools
import re
from bisect import bisect_right
from math import ceil
from typing import NamedTuple

from cachefixd.api.models import model_name

SIDE = 8000
# In a request with more images than this, all of them have a lower limit.
MANY = 20
# Whether the API's "10 MB" of base64 is decimal is not documented.
IMAGE_BYTES = 10_000_000
# What every model takes.
SAFE_COUNT = 100

_PATCH = 28
_VERSION = re.compile(r"[a-z]+-(\d+)-(\d+)")


class VisionLimits(NamedTuple):
    """How a model sees images. The API scales each down until it is within `side` and `tokens`."""

    side: int
    tokens: int
    images: int | None  # in one request; None for a model that we do not know


@functools.lru_cache(64)
def sight(model: str) -> VisionLimits:
    """An unknown model is taken to see as much detail as any, so that none is thrown away."""
    name = _VERSION.fullmatch(model_name(model))
    if not name:
        return VisionLimits(2576, 4784, None)
    version = int(name[1]), int(name[2])
    count = 600 if version >= (4, 6) else SAFE_COUNT
    return VisionLimits(2576, 4784, count) if version >= (4, 7) else VisionLimits(1568, 1568, count)


def native_size(width: int, height: int, model: VisionLimits, side: int = SIDE) -> tuple[int, int]:
    """The largest size of this shape that the model sees whole, and that is within `side`."""
    long = max(width, height)

    def scaled(to: int) -> tuple[int, int]:
        return max(1, round(width * to / long)), max(1, round(height * to / long))

    sides = range(1, min(long, model.side, side) + 1)
    return scaled(bisect_right(sides, model.tokens, key=lambda to: _patches(*scaled(to))))


@functools.lru_cache(2048)
def tokens(width: int, height: int, model: VisionLimits) -> int:
    return _patches(*native_size(width, height, model))


def _patches(width: int, height: int) -> int:
    return ceil(width / _PATCH) * ceil(height / _PATCH)
