"""What the API accepts of images, and what they cost."""

import functools
from bisect import bisect_right
from math import ceil
from typing import NamedTuple

from cachefixd.api.hosts import is_anthropic
from cachefixd.api.models import VisionLimits
from cachefixd.extensions.image_strip.options import Options

SIDE = 8000
# In a request with more images than this, all of them have a lower limit.
MANY = 20
# The number of images that every model takes.
SAFE_COUNT = 100

_PATCH = 28


class UpstreamLimits(NamedTuple):
    many_side: int  # the longest side in a request with more than `MANY` images
    image_bytes: int  # of one image's base64
    counts_documents: bool  # whether PDFs count towards `MANY`


# 2000 pixels are documented, but 3000 are enforced. Whether the "10 MB" are decimal is not documented.
_CLAUDE_API = UpstreamLimits(3000, 10_000_000, counts_documents=False)
# A gateway may lead to Bedrock or Vertex, which are stricter, and nothing in a request says whether it does.
_GATEWAY = UpstreamLimits(2000, 5_000_000, counts_documents=True)


def of_upstream(url: str, options: Options) -> UpstreamLimits:
    usual = _CLAUDE_API if is_anthropic(url) else _GATEWAY
    return usual._replace(
        many_side=options.many_max_dim or usual.many_side,
        image_bytes=options.image_size_max or usual.image_bytes,
    )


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
