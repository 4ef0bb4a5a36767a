"""Values as people type them on a command line."""

import tomllib
from contextlib import suppress

from msgspec import inspect

from cachefixd.extension_api.variables import switch
from cachefixd.settings.keys import Key, type_at, without_metadata


def value_for(key: Key, text: str) -> object:
    """`text` as the type of `key`. If it does not fit, it stays text, for validation to refuse."""
    kind = type_at(key)
    kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    kinds = tuple(map(without_metadata, kinds))
    if any(isinstance(member, inspect.StrType) for member in kinds):
        return text
    if any(isinstance(member, inspect.BoolType) for member in kinds):
        with suppress(ValueError):
            return switch(text)
    collection = next((member for member in kinds if isinstance(member, inspect.CollectionType)), None)
    if collection and not text.startswith("["):
        if isinstance(without_metadata(collection.item_type), inspect.StrType):  # free text may hold commas
            return [text] if text else []
        return [_as_toml(item) for item in text.replace(",", " ").split()]
    return _as_toml(text)


def _as_toml(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text
