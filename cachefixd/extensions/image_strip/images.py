"""The images of a request as it would be sent now, and the edits that can be made to one."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from cachefixd.edits.turn_editor import FreshBlock, TurnEditor
from cachefixd.extensions.image_strip import limits
from cachefixd.extensions.image_strip.headers import read_header
from cachefixd.extensions.image_strip.processor import ImageInfo, ImageProcessor
from cachefixd.journal.records import TurnRecord
from cachefixd.prompt.parts import Block, text_block
from cachefixd.prompt.rawjson import Path


@dataclass(slots=True, eq=False)
class ImageRef:
    turn: int
    block: int
    message: int  # how many user messages there are up to and including its own
    facts: ImageInfo
    gone: bool = False


class RequestImages:
    def __init__(self, processor: ImageProcessor, model: str, editor: "Callable[[int], TurnEditor]") -> None:
        self.sight = limits.sight(model)
        self.messages = 0  # of the user's role
        self.offered = 0  # images in the client's request, evicted or not
        self.faults = Counter[str]()  # which the darkroom has counted already
        self._processor, self._page = processor, editor
        self._pictures: list[ImageRef] = []

    @property
    def pictures(self) -> list[ImageRef]:
        """The oldest first."""
        return [each for each in self._pictures if not each.gone]

    def add_turn(self, number: int, record: "TurnRecord", only: Collection[int] | None = None) -> None:
        """`only` lists the blocks to look in."""
        index = 0
        for summary in record.sent:
            self.messages += summary.role == "user"
            for part in summary.parts:
                if part.images and (only is None or index in only):
                    self.offered += part.images
                    results = [edit.result for edit in record.edits if edit.block == index]
                    self._add(number, index, results[-1] if results else part.digest)
                index += 1

    def tokens(self, facts: ImageInfo) -> int:
        return limits.tokens(facts.header.width, facts.header.height, self.sight) if facts.header else 0

    def strip(self, picture: ImageRef, placeholder: str, counter: str) -> None:
        self._replace(picture, (), text_block(placeholder), self.tokens(picture.facts))
        self._page(picture.turn).activity.counts.update(
            {counter: 1, "image_bytes_dropped": picture.facts.size}
        )
        picture.gone = True

    def shrink(self, picture: ImageRef, side: int, max_bytes: int = limits.IMAGE_BYTES) -> bool:
        """To the model's native size, or `side` if that is less. False if it could not be done."""
        old = picture.facts
        if not old.header:
            return False
        image: Any = self._value(picture.turn, picture.block)
        for step in old.path:
            image = image[step]
        size = limits.native_size(old.header.width, old.header.height, self.sight, side)
        data = self._processor.resize(image["source"]["data"], size, max_bytes, self.faults)
        if not (header := read_header(data)):
            return False
        new = ImageInfo(old.path, len(data), header)
        source = {"type": "base64", "media_type": header.media_type, "data": data}
        self._replace(picture, ("source",), source, self.tokens(old) - self.tokens(new))
        self._page(picture.turn).activity.counts["resize_succeeded"] += 1
        picture.facts = new
        return True

    def relabel(self, picture: ImageRef) -> None:
        assert picture.facts.header
        self._replace(picture, ("source", "media_type"), picture.facts.header.media_type, 0)
        self._page(picture.turn).activity.counts["media_types_corrected"] += 1

    def _add(self, number: int, index: int, key: bytes) -> None:
        for facts in self._processor.survey(key, partial(self._value, number, index), self.faults):
            self._pictures.append(ImageRef(number, index, self.messages, facts))

    def _block(self, number: int, index: int) -> FreshBlock:
        return next(block for block in self._page(number).fresh if block.index == index)

    def _value(self, number: int, index: int) -> Block:
        return self._page(number).value(self._block(number, index))

    def _replace(self, picture: ImageRef, path: Path, value: Any, tokens: int) -> None:
        block = self._block(picture.turn, picture.block)
        self._page(picture.turn).replace(block, (*picture.facts.path, *path), value, tokens=tokens)
