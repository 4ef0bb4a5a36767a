"""Measuring and resizing, each done once. It all blocks, and may be called from any thread."""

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

# About 500 bytes each.
REMEMBERED_IMAGES = 8192
# The journal keeps what was sent. This is for a refused request's retry, and an image that is read again.
REMEMBERED_BYTES = 8 << 20
RESIZE_SECONDS = 60

_ENTRY_BYTES = 500
# Endings that say nothing about the image: a broken installation, or the service being stopped.
_NOT_RUN = (1, -signal.SIGTERM, -signal.SIGINT)


class ImageInfo(NamedTuple):
    path: Path  # within its block; empty for an image that is a block itself
    size: int = 0  # of its base64; 0 for a link or a file id
    header: Header | None = None  # None for an image that must not be measured or decoded
    mislabelled: bool = False


class ImageProcessor:
    def __init__(self, counters: Counter[str]) -> None:
        # Not a request's tally: the API refuses a corrupt image, and a refused request's tally is dropped.
        self._counters = counters
        self._facts = LruCache[Hashable, tuple[ImageInfo, ...]](REMEMBERED_IMAGES)
        self._resized = LruCache[Hashable, str](REMEMBERED_BYTES)
        self._decoding = threading.Lock()  # one at a time, to bound the memory

    def survey(self, key: bytes, load: Callable[[], Block], counts: Counter[str]) -> tuple[ImageInfo, ...]:
        """The images in the block whose digest is `key`. `counts` learns of faults that are new."""
        found = self._facts.get(key)
        if found is None:
            found = tuple(self._measure(path, image, counts) for path, image in _images(load()))
            self._facts.put(key, found, len(found) or 1)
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
        if header and not header.absurd:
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


def _images(block: Block) -> list[tuple[Path, Any]]:
    if block["type"] != "tool_result":
        return [((), block)] if block["type"] == "image" else []
    return [
        (("content", at), item) for at, item in enumerate(block["content"]) if item.get("type") == "image"
    ]


def _run_resize(data: bytes, *arguments: int) -> str:
    command = [sys.executable, "-P", "-m", "cachefixd.extensions.image_strip.resize", *map(str, arguments)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=RESIZE_SECONDS)
    except subprocess.TimeoutExpired:
        return ""
    if done.returncode in _NOT_RUN:
        raise ChildProcessError(f"the resizer ended with status {done.returncode}; is Pillow installed?")
    return "" if done.returncode else done.stdout.decode()
