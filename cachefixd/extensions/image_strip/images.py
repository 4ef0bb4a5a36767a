"""The images of a request as it would be sent now, and the edits that can be made to one."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from cachefixd.api.models import vision_limits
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
    info: ImageInfo
    gone: bool = False


class RequestImages:
    def __init__(
        self,
        processor: ImageProcessor,
        model: str,
        upstream: limits.UpstreamLimits,
        editor: Callable[[int], TurnEditor],
    ) -> None:
        self.vision, self.upstream = vision_limits(model), upstream
        self.documents = 0  # only those that the upstream counts as images
        self.messages = 0  # of the user's role
        self.offered = 0  # images in the client's request, evicted or not
        self.faults = Counter[str]()  # for the log line; the processor has counted them already
        self._processor, self._editor = processor, editor
        self._images: list[ImageRef] = []

    @property
    def present(self) -> list[ImageRef]:
        """The images that have not been stripped, the oldest first."""
        return [image for image in self._images if not image.gone]

    def add_turn(self, number: int, record: TurnRecord, only: Collection[int] | None = None) -> None:
        """`only` lists the blocks to look in."""
        index = 0
        for summary in record.sent:
            self.messages += summary.role == "user"
            for part in summary.parts:
                # A result that is not plain text may hold a PDF.
                may_be_document = part.type == "document" or (part.type == "tool_result" and not part.plain)
                wanted = part.images or (self.upstream.counts_documents and may_be_document)
                if wanted and (only is None or index in only):
                    self.offered += part.images
                    results = [edit.result for edit in record.edits if edit.block == index]
                    self._add(number, index, results[-1] if results else part.digest)
                index += 1

    def tokens(self, info: ImageInfo) -> int:
        return limits.tokens(info.header.width, info.header.height, self.vision) if info.header else 0

    def strip(self, image: ImageRef, placeholder: str, counter: str) -> None:
        self._replace(image, (), text_block(placeholder), self.tokens(image.info))
        self._editor(image.turn).activity.counts.update({counter: 1, "image_bytes_dropped": image.info.size})
        image.gone = True

    def shrink(self, image: ImageRef, side: int, max_bytes: int | None = None) -> bool:
        """To the model's native size, or `side` if that is less. False if it could not be done."""
        old = image.info
        if not old.header:
            return False
        block: Any = self._value(image.turn, image.block)
        for step in old.path:
            block = block[step]
        size = limits.native_size(old.header.width, old.header.height, self.vision, side)
        data = self._processor.resize(
            block["source"]["data"], size, max_bytes or self.upstream.image_bytes, self.faults
        )
        if not (header := read_header(data)):
            return False
        new = ImageInfo(old.path, len(data), header)
        source = {"type": "base64", "media_type": header.media_type, "data": data}
        self._replace(image, ("source",), source, self.tokens(old) - self.tokens(new))
        self._editor(image.turn).activity.counts["resize_succeeded"] += 1
        image.info = new
        return True

    def relabel(self, image: ImageRef) -> None:
        assert image.info.header
        self._replace(image, ("source", "media_type"), image.info.header.media_type, 0)
        self._editor(image.turn).activity.counts["media_types_corrected"] += 1

    def _add(self, number: int, index: int, key: bytes) -> None:
        media = self._processor.find_media(key, partial(self._value, number, index), self.faults)
        self.documents += media.documents if self.upstream.counts_documents else 0
        for info in media.images:
            self._images.append(ImageRef(number, index, self.messages, info))

    def _block(self, number: int, index: int) -> FreshBlock:
        return next(block for block in self._editor(number).fresh if block.index == index)

    def _value(self, number: int, index: int) -> Block:
        return self._editor(number).value(self._block(number, index))

    def _replace(self, image: ImageRef, path: Path, value: Any, tokens: int) -> None:
        block = self._block(image.turn, image.block)
        self._editor(image.turn).replace(block, (*image.info.path, *path), value, tokens=tokens)
