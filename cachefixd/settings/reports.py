"""What the control API says of the settings."""

from typing import Any

import msgspec


class ConfigReport(msgspec.Struct, kw_only=True):
    file: str
    error: str | None  # why the file is not in force
    settings: dict[str, Any]  # as nested tables, with the passwords in URLs masked
    overrides: dict[str, str]  # setting -> the variable that overrules it
    ignored: list[str]  # `CACHE_FIX_*` variables that are set and have no effect
