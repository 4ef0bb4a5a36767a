"""The passes that may edit history, in their order.

Such an edit causes a miss and drops the thinking after it. So a pass waits until it must act, and then
removes enough to leave room for many turns.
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
        asked, known = options.count_max, images.vision.images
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
        stale = [image for image in images.present if image.info.path and image.message <= cutoff]
        if stale and (cutoff - stale[0].message + 1 >= options.keep_last_batch or self._must_edit_history()):
            for image in stale:
                images.strip(image, STALE, "images_stripped_keep_last")

    def _must_edit_history(self) -> bool:
        return self._options.guard and (
            len(self._images.present) > self._count_max
            or self._history.size > self._options.request_size_max
            or any(image.turn < self._history.prompt.depth for image, _ in self._over_limits())
        )

    def _limit_each(self) -> None:
        """The user's `max_dim` strips, as asked. For the API's limits it is enough to resize."""
        images, max_dim = self._images, self._options.max_dim
        if max_dim:
            for image in [ref for ref in images.present if _side(ref) > max_dim]:
                if not (self._options.preserve_detail and self._shrink(image, max_dim)):
                    self._strip_wide(image, max_dim)
        if self._options.guard:
            for image, side in self._over_limits():
                # A corrupt new image is left for the API to refuse. An old one would fail every request.
                if not self._shrink(image, side) and image.turn < self._history.prompt.depth:
                    self._strip_wide(image, side)

    def _over_limits(self) -> list[tuple[ImageRef, int]]:
        """The images that the API would refuse, each with the side that it allows."""
        images, depth = self._images, self._history.prompt.depth
        refs, lower = images.present, min(images.upstream.many_side, limits.SIDE)
        old = lower if min(len(refs), self._count_max) + images.documents > limits.MANY else limits.SIDE
        # Evictions may have brought the count below `MANY`, but it will rise again.
        new = lower if min(images.offered, self._count_max) + images.documents > limits.MANY else limits.SIDE
        sides = ((image, new if image.turn == depth else old) for image in refs if image.info.header)
        return [
            (image, side)
            for image, side in sides
            if _side(image) > side or image.info.size > images.upstream.image_bytes
        ]

    def _limit_size(self) -> None:
        images, excess = self._images, self._history.size - self._options.request_size_max
        if excess <= 0 or not images.present:
            return
        room = _bytes(images.present) - excess
        newest = self._newest()
        if 0 < room < _bytes(newest):
            share = min(room // len(newest), images.upstream.image_bytes)
            for image in [ref for ref in newest if ref.info.size > share]:
                self._shrink(image, limits.SIDE, share)
        held = _bytes(images.present)
        for image in [ref for ref in images.present if ref.info.size]:
            if image not in newest:
                spared = held <= room * KEPT
            else:
                spared = not image.info.header or self._history.size <= self._options.request_size_max
            if not spared:
                images.strip(image, OVER_SIZE, "images_dropped_for_size")
                held -= image.info.size

    def _limit_count(self) -> None:
        refs = self._images.present
        if len(refs) > self._count_max:
            kept = min(max(int(self._count_max * KEPT), len(self._newest())), self._count_max)
            for image in refs[:-kept]:
                self._images.strip(image, OVER_COUNT, "images_dropped_for_count_cap")

    def _newest(self) -> list[ImageRef]:
        """The images of the last turn that has any. They are never evicted just to make room."""
        refs = self._images.present
        return [image for image in refs if image.turn == refs[-1].turn]

    def _shrink(self, image: ImageRef, side: int, max_bytes: int | None = None) -> bool:
        return self._images.shrink(
            image, min(side, lasting_side(self._options, self._images.upstream)), max_bytes
        )

    def _strip_wide(self, image: ImageRef, side: int) -> None:
        header = image.info.header
        assert header
        placeholder = TOO_WIDE.format(side, header.width, header.height) if header.side > side else OVER_SIZE
        self._images.strip(image, placeholder, "images_stripped_pass1")


def lasting_side(options: Options, upstream: limits.UpstreamLimits) -> int:
    """The longest side to resize to, so that no later pass has to do it again."""
    return min(options.max_dim or limits.SIDE, upstream.many_side)


def _side(image: ImageRef) -> int:
    return image.info.header.side if image.info.header else 0


def _bytes(refs: list[ImageRef]) -> int:
    return sum(image.info.size for image in refs)
