"""Every setting and its default. An extension's options are declared in its own file."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from cachefixd.api.price_settings import PriceSettings
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extensions import EXTENSIONS
from cachefixd.proxy.settings import ProxySettings

Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Tokens = Annotated[int, Meta(gt=0)]


class Table(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    pass


class StateSettings(Table, kw_only=True, frozen=True):
    keep_days: Positive = 35
    memory_mb: Positive = 32


class HookSettings(Table, kw_only=True, frozen=True):
    """Checked and shown here, but read by the hooks themselves, whose defaults a test pins to these."""

    context_limit: Tokens = 200_000
    context_hard_limit: Tokens = 300_000
    eviction_limit: Tokens = 200_000
    handoff_hours: NonNegative = 72
    canary: bool = True
    canary_name: Annotated[str, Meta(max_length=40)] = "cachefix"
    language: Literal["en", "pt"] = "en"


def _field(name: str) -> str:
    return name.replace("-", "_")


ExtensionSettings: Any = msgspec.defstruct(
    "ExtensionSettings",
    [
        (_field(each.name), each.options_type, msgspec.field(default=each.options_type(), name=each.name))
        for each in EXTENSIONS
    ],
    bases=(Table,),
    frozen=True,
)


class Settings(Table, kw_only=True, frozen=True):
    version: Literal[1] = 1
    paused: bool = False
    debug: bool = False
    proxy: ProxySettings = ProxySettings()
    state: StateSettings = StateSettings()
    hooks: HookSettings = HookSettings()
    prices: dict[str, PriceSettings] = {}
    extensions: ExtensionSettings = ExtensionSettings()

    def options(self, extension: str) -> EnabledByDefault:
        options: EnabledByDefault = getattr(self.extensions, _field(extension))
        return options
