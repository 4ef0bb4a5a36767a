"""The `[extensions.image-strip]` table of the settings file."""

from typing import Annotated

from msgspec import Meta

from cachefixd.extension_api.base import DisabledByDefault

Positive = Annotated[int, Meta(ge=1)]


class Options(DisabledByDefault, kw_only=True, frozen=True):
    guard: bool = True  # keep requests within the API's limits
    keep_last: Positive | None = None
    keep_last_batch: Positive = 10
    preserve_detail: bool = False
    max_dim: Positive | None = None
    many_max_dim: Positive = 3000  # 2000 is documented as safe, but this is what is enforced
    request_size_max: Positive = 30 << 20  # the API's limit is 32 MB
    count_max: Positive | None = None
