"""Measuring and resizing images, with the results cached. It is slow, and any thread may call it."""

import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from cachefixd.base.lru import LruCache
from cachefixd.extensions.image_strip.headers import MEDIA_TYPES, Header, read_header
from cachefixd.prompt.parts import Block
from cachefixd.prompt.rawjson import Path, digest, utf8

# An entry takes about 500 bytes.
REMEMBERED_IMAGES = 8192
# The journal keeps the resized images that were sent. This cache serves retries and repeated images.
REMEMBERED_BYTES = 8 << 20
RESIZE_SECONDS = 60

_ENTRY_BYTES = 500
# Exit codes that say nothing about the image: a broken installation, or the service being stopped.
_NOT_RUN = (1, -signal.SIGTERM, -signal.SIGINT)


class ImageInfo(NamedTuple):
    path: Path  # within its block; empty for an image that is a block itself
    size: int = 0  # of its base64; 0 for a link or a file id
    header: Header | None = None  # None for an image that must not be measured or decoded
    mislabelled: bool = False


class Media(NamedTuple):
    """What one block of a message holds."""

    images: tuple[ImageInfo, ...]
    documents: int


class ImageProcessor:
    def __init__(self, counters: Counter[str]) -> None:
        # Faults are counted on the extension directly: the API refuses a request with a corrupt image,
        # and the counts of a refused request are dropped.
        self._counters = counters
        self._known = LruCache[Hashable, Media](REMEMBERED_IMAGES)
        self._resized = LruCache[Hashable, str](REMEMBERED_BYTES)
        self._decoding = threading.Lock()  # one at a time, to bound the memory

    def find_media(self, key: bytes, load: Callable[[], Block], counts: Counter[str]) -> Media:
        """Look into the block whose digest is `key`. New faults are added to `counts`."""
        found = self._known.get(key)
        if found is None:
            items = _items(load())
            images = [
                self._measure(path, item, counts) for path, item in items if item.get("type") == "image"
            ]
            found = Media(tuple(images), sum(item.get("type") == "document" for _, item in items))
            self._known.put(key, found, len(images) or 1)
        return found

    def resize(self, data: str, size: tuple[int, int], max_bytes: int, counts: Counter[str]) -> str:
        """The new base64, which is empty if it could not be made."""
        original = utf8(data)
        key = digest(original), size, max_bytes
        with self._decoding:
            resized = self._resized.get(key)
            if resized is None:
                resized = _run_resize(original, *size, max_bytes)
                self._resized.put(key, resized, len(resized) + _ENTRY_BYTES)
                self._count("resize_attempted", counts)
                if not resized:
                    self._count("resize_failed", counts)
        return resized

    def _measure(self, path: Path, image: Block, counts: Counter[str]) -> ImageInfo:
        source = image.get("source")
        if not isinstance(source, dict) or not isinstance(data := source.get("data"), str):
            return ImageInfo(path)
        header, label = read_header(data), source.get("media_type")
        if header and not header.too_large:
            return ImageInfo(path, len(data), header, label != header.media_type)
        if header:
            self._count("too_large_to_decode_count", counts)
        else:
            fault = "dimension_probe_fail_count" if label in MEDIA_TYPES else "unsupported_format_count"
            self._count(fault, counts)
        return ImageInfo(path, len(data))

    def _count(self, name: str, counts: Counter[str]) -> None:
        self._counters[name] += 1
        counts[name] += 1


def _items(block: Block) -> list[tuple[Path, Any]]:
    """The blocks inside a tool result, or else the block itself."""
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        return [(("content", at), item) for at, item in enumerate(block["content"])]
    return [((), block)]


def _run_resize(data: bytes, *arguments: int) -> str:
    command = [sys.executable, "-P", "-m", "cachefixd.extensions.image_strip.resize", *map(str, arguments)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=RESIZE_SECONDS)
    except subprocess.TimeoutExpired:
        return ""
    if done.returncode in _NOT_RUN:
        raise ChildProcessError(f"the resizer ended with status {done.returncode}; is Pillow installed?")
    return "" if done.returncode else done.stdout.decode()
