"""The settings in force, as `cachefixctl config` and `GET /config` show them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from cachefixd.base import paths
from cachefixd.settings import variables
from cachefixd.settings.model import Settings
from cachefixd.settings.secrets import redacted

_URL_KEYS = ("upstream", "https_proxy", "http_proxy")


class ConfigReport(msgspec.Struct, kw_only=True):
    file: str
    error: str | None  # why the file is not in force
    settings: dict[str, Any]
    overrides: dict[str, str]
    ignored: list[str]


def describe(settings: Settings, environ: Mapping[str, str], error: str | None = None) -> ConfigReport:
    table = msgspec.to_builtins(settings)
    proxy = table["proxy"]
    proxy.update({key: redacted(proxy[key]) for key in _URL_KEYS if proxy[key]})
    return ConfigReport(
        file=str(paths.config_file()),
        error=error,
        settings=table,
        overrides=variables.overrides(environ),
        ignored=variables.ignored(environ),
    )
