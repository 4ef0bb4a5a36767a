"""A price that the user sets for a model, in place of the list price."""

from typing import Annotated

import msgspec

NonNegative = Annotated[float, msgspec.Meta(ge=0)]


class PriceSettings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cache rates default to the usual multiples of `input`."""

    input: NonNegative
    output: NonNegative
    cache_read: NonNegative | None = None
    cache_write_5m: NonNegative | None = None
    cache_write_1h: NonNegative | None = None
