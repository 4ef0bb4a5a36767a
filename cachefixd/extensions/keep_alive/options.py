"""The `[extensions.keep-alive]` table of the settings file."""

from typing import Annotated

from msgspec import Meta

from cachefixd.extension_api.base import DisabledByDefault


class Options(DisabledByDefault, kw_only=True, frozen=True):
    daily_cap_usd: Annotated[
        float, Meta(ge=0, description="The most that pings may cost in a day, in dollars")
    ] = 5.0
