"""The passes that may edit history, in their order.

Such an edit costs a miss and the thinking that follows it. So a pass waits until it must act, and then
leaves room for many turns.
"""

from cachefixd.edits.history_editor import HistoryEditor
from cachefixd.extensions.image_strip import limits
from cachefixd.extensions.image_strip.images import ImageRef, RequestImages
from cachefixd.extensions.image_strip.options import Options

STALE = "[image stripped from history — file may still be on disk]"
TOO_WIDE = "[image stripped — exceeded {}px max dimension (was {}x{}px)]"
OVER_SIZE = "[image dropped to fit request-size budget]"
OVER_COUNT = "[image dropped — exceeded image-count cap]"

# The share of a limit that is still used after an eviction.
KEPT = 0.5


class Passes:
    def __init__(self, images: RequestImages, history: HistoryEditor, options: Options) -> None:
        self._images, self._history, self._options = images, history, options
        asked, known = options.count_max, images.sight.images
        self._count_max = min(asked, known) if asked and known else asked or known or limits.SAFE_COUNT

    def run(self) -> None:
        self._keep_last()
        self._limit_each()
        if self._options.guard:
            self._limit_size()
            self._limit_count()

    def _keep_last(self) -> None:
        images, options = self._images, self._options
        if not options.keep_last:
            return
        cutoff = images.messages - options.keep_last
        stale = [each for each in images.pictures if each.facts.path and each.message <= cutoff]
        if stale and (cutoff - stale[0].message + 1 >= options.keep_last_batch or self._must_edit_history()):
            for picture in stale:
                images.strip(picture, STALE, "images_stripped_keep_last")

    def _must_edit_history(self) -> bool:
        return self._options.guard and (
            len(self._images.pictures) > self._count_max
            or self._history.size > self._options.request_size_max
            or any(each.turn < self._history.prompt.depth for each, _ in self._over_limits())
        )

    def _limit_each(self) -> None:
        """The user's `max_dim` strips, as asked. For the API's limits it is enough to resize."""
        images, max_dim = self._images, self._options.max_dim
        if max_dim:
            for picture in [each for each in images.pictures if _side(each) > max_dim]:
                if not (self._options.preserve_detail and self._shrink(picture, max_dim)):
                    self._strip_wide(picture, max_dim)
        if self._options.guard:
            for picture, side in self._over_limits():
                # A corrupt new image is the API's to refuse. An old one must not block for good.
                if not self._shrink(picture, side) and picture.turn < self._history.prompt.depth:
                    self._strip_wide(picture, side)

    def _over_limits(self) -> list[tuple[ImageRef, int]]:
        """The images that the API would refuse, each with the side that it allows."""
        images, depth = self._images, self._history.prompt.depth
        pictures, lower = images.pictures, min(self._options.many_max_dim, limits.SIDE)
        old = lower if min(len(pictures), self._count_max) > limits.MANY else limits.SIDE
        # Evictions may have taken the count under the line, but it will be crossed again.
        new = lower if min(images.offered, self._count_max) > limits.MANY else limits.SIDE
        sides = ((each, new if each.turn == depth else old) for each in pictures if each.facts.header)
        return [
            (each, side) for each, side in sides if _side(each) > side or each.facts.size > limits.IMAGE_BYTES
        ]

    def _limit_size(self) -> None:
        images, excess = self._images, self._history.size - self._options.request_size_max
        if excess <= 0 or not images.pictures:
            return
        room = _bytes(images.pictures) - excess
        newest = self._newest()
        if 0 < room < _bytes(newest):
            share = min(room // len(newest), limits.IMAGE_BYTES)
            for picture in [each for each in newest if each.facts.size > share]:
                self._shrink(picture, limits.SIDE, share)
        held = _bytes(images.pictures)
        for picture in [each for each in images.pictures if each.facts.size]:
            if picture not in newest:
                spared = held <= room * KEPT
            else:
                spared = not picture.facts.header or self._history.size <= self._options.request_size_max
            if not spared:
                images.strip(picture, OVER_SIZE, "images_dropped_for_size")
                held -= picture.facts.size

    def _limit_count(self) -> None:
        pictures = self._images.pictures
        if len(pictures) > self._count_max:
            kept = min(max(int(self._count_max * KEPT), len(self._newest())), self._count_max)
            for picture in pictures[:-kept]:
                self._images.strip(picture, OVER_COUNT, "images_dropped_for_count_cap")

    def _newest(self) -> list[ImageRef]:
        """Those of the last turn that has any. They are never evicted just to make room."""
        pictures = self._images.pictures
        return [each for each in pictures if each.turn == pictures[-1].turn]

    def _shrink(self, picture: ImageRef, side: int, max_bytes: int = limits.IMAGE_BYTES) -> bool:
        return self._images.shrink(picture, min(side, lasting_side(self._options)), max_bytes)

    def _strip_wide(self, picture: ImageRef, side: int) -> None:
        header = picture.facts.header
        assert header
        placeholder = TOO_WIDE.format(side, header.width, header.height) if header.side > side else OVER_SIZE
        self._images.strip(picture, placeholder, "images_stripped_pass1")


def lasting_side(options: Options) -> int:
    """What to resize to at most, so that no later pass has to do it again."""
    return min(options.max_dim or limits.SIDE, options.many_max_dim)


def _side(picture: ImageRef) -> int:
    return picture.facts.header.side if picture.facts.header else 0


def _bytes(pictures: list[ImageRef]) -> int:
    return sum(each.facts.size for each in pictures)
