"""The hooks' settings and their defaults. A variable wins over the config file."""

from __future__ import annotations

import os

from cachefixctl.hooks import fastjson, files
from cachefixd.base import folders
from cachefixd.base.files import write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from cachefixctl.hooks.fastjson import Json

DIGEST_VERSION = 1


def _tokens(text: str) -> int:
    """a whole number above 0"""
    if int(text) <= 0:
        raise ValueError
    return int(text)


def _amount(text: str) -> float:
    """a number, 0 or more"""
    if not float(text) >= 0:
        raise ValueError
    return float(text)


def _switch(text: str) -> bool:
    """1 or 0"""
    return ("0", "false", "off", "no", "1", "true", "on", "yes").index(text.lower()) >= 4


def _name(text: str) -> str:
    """one line of up to 40 characters"""
    if len(text) > 40 or min(text) < " ":
        raise ValueError
    return text


def _language(text: str) -> str:
    """en or pt"""
    language = text.lower().replace("_", "-").partition("-")[0]
    if language not in ("en", "pt"):
        raise ValueError
    return language


# Attribute, key in the file, variable, and a parser whose docstring says what it takes.
SETTINGS: tuple[tuple[str, str, str, Callable[[str], object]], ...] = (
    ("context_limit", "hooks.context_limit", "CONTEXT_LIMIT", _tokens),
    ("context_hard_limit", "hooks.context_hard_limit", "CONTEXT_HARD_LIMIT", _tokens),
    ("eviction_limit", "hooks.eviction_limit", "EVICTION_LIMIT", _tokens),
    ("handoff_hours", "hooks.handoff_hours", "HANDOFF_HOURS", _amount),
    ("canary", "hooks.canary", "CANARY", _switch),
    ("canary_name", "hooks.canary_name", "CANARY_NAME", _name),
    ("language", "hooks.language", "CONTEXT_LANG", _language),
    ("keep_days", "state.keep_days", "", _amount),
    ("bind", "proxy.bind", "CACHE_FIX_PROXY_BIND", str),
    ("port", "proxy.port", "CACHE_FIX_PROXY_PORT", _amount),
    ("warnings_dir", "extensions.overage-warning.dir", "CACHE_FIX_OVERAGE_WARNING_DIR", str),
    ("has_prices", "prices", "", bool),
)


class Options:
    context_limit = 200_000
    context_hard_limit = 300_000
    eviction_limit = 200_000
    handoff_hours = 72.0
    canary = True
    canary_name = "cachefix"
    language = "en"
    # The daemon's own, which a test pins to its defaults.
    keep_days = 35.0
    bind = "127.0.0.1"
    port = 9801.0
    warnings_dir = ""
    has_prices = False

    def __init__(self, faults: list[str], environ: Mapping[str, str] = os.environ) -> None:
        """A bad value is added to `faults` and passed over."""
        saved = _saved(faults)
        for attribute, key, variable, parse in SETTINGS:
            for source, text in ((key, saved.get(key, "")), (variable, environ.get(variable, ""))):
                if (value := _parsed(source, text, parse, faults)) is not None:
                    setattr(self, attribute, value)
        self.context_hard_limit = max(self.context_hard_limit, self.context_limit)


def overrides(environ: Mapping[str, str], faults: list[str]) -> dict[str, str]:
    """The variable that decides each overruled key under [hooks]. A bad one is added to `faults`."""
    return {
        key: name
        for _, key, name, parse in SETTINGS
        if key.startswith("hooks.") and _parsed(name, environ.get(name, ""), parse, faults) is not None
    }


def _parsed(source: str, text: str, parse: Callable[[str], object], faults: list[str]) -> object:
    try:
        return parse(text.strip()) if text.strip() else None
    except ValueError:
        faults.append(f"{source} is {text!r}, and is ignored: set it to {parse.__doc__}")
        return None


def _saved(faults: list[str]) -> Json:
    """Our keys in the config file, as text. Importing tomllib doubles a run, so a digest is kept."""
    path, digest_path = folders.config_file(), f"{folders.state_dir()}/hooks/config.json"
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    stamp = [DIGEST_VERSION, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    try:
        digest = fastjson.load_object(files.read(digest_path))
        if digest["stamp"] == stamp:
            return {key: fastjson.string(digest, "values", key) for _, key, _, _ in SETTINGS}
    except (OSError, ValueError, KeyError):
        pass

    import tomllib
    from contextlib import suppress

    try:
        table = tomllib.loads(files.read(path).decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        faults.append(f"{path} is ignored until it is corrected: {error}")
        return {}
    found = {key: fastjson.dig(table, *key.split(".")) for _, key, _, _ in SETTINGS}
    values = {key: str(value) for key, value in found.items() if value is not None}
    with suppress(OSError):
        write_atomically(digest_path, fastjson.dump({"stamp": stamp, "values": values}))
    return values
