"""The `[extensions.image-strip]` table of the settings file."""

from typing import Annotated

from msgspec import Meta

from cachefixd.extension_api.base import DisabledByDefault

Positive = Annotated[int, Meta(ge=1)]


class Options(DisabledByDefault, kw_only=True, frozen=True):
    guard: Annotated[bool, Meta(description="Keep requests within the upstream's limits")] = True
    keep_last: Annotated[
        Positive | None, Meta(description="Strip the images of tool results before this many user messages")
    ] = None
    keep_last_batch: Annotated[
        Positive, Meta(description="How many messages pass before `keep_last` edits history again")
    ] = 10
    preserve_detail: Annotated[
        bool, Meta(description="Resize new images to what the model sees; resize for `max_dim` too")
    ] = False
    max_dim: Annotated[
        Positive | None, Meta(description="Strip or resize images with a longer side, in pixels")
    ] = None
    many_max_dim: Annotated[
        Positive | None,
        Meta(description="The longest side among more than 20 images: 3000, or 2000 behind a gateway"),
    ] = None
    image_size_max: Annotated[
        Positive | None,
        Meta(description="The most base64 bytes of one image: 10 million, or 5 behind a gateway"),
    ] = None
    request_size_max: Annotated[
        Positive, Meta(description="The most bytes of a request; the API's limit is 32 MB")
    ] = 30 << 20
    count_max: Annotated[
        Positive | None, Meta(description="The most images in a request, if fewer than the model takes")
    ] = None
