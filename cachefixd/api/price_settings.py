"""A price that the user sets for a model, in place of the list price."""

from typing import Annotated

import msgspec
from msgspec import Meta

NonNegative = Annotated[float, Meta(ge=0)]


class PriceSettings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Cache rates default to the usual multiples of `input`."""

    input: Annotated[NonNegative, Meta(description="Dollars per million uncached input tokens")]
    output: Annotated[NonNegative, Meta(description="Dollars per million output tokens")]
    cache_read: Annotated[
        NonNegative | None, Meta(description="Dollars per million cache reads; by default a tenth of input")
    ] = None
    cache_write_5m: Annotated[
        NonNegative | None,
        Meta(description="Dollars per million five-minute writes; by default 1.25 times input"),
    ] = None
    cache_write_1h: Annotated[
        NonNegative | None, Meta(description="Dollars per million one-hour writes; by default twice input")
    ] = None
