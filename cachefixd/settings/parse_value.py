"""Values as people type them on a command line."""

import tomllib
from contextlib import suppress

from msgspec import inspect

from cachefixd.extension_api.variables import switch
from cachefixd.settings.keys import Key, type_at


def value_for(key: Key, text: str) -> object:
    """Text that fits no other reading stays text, and validation then names what was expected."""
    kind = type_at(key)
    kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    kinds = tuple(each.type if isinstance(each, inspect.Metadata) else each for each in kinds)
    if any(isinstance(each, inspect.StrType) for each in kinds):
        return text
    if any(isinstance(each, inspect.BoolType) for each in kinds):
        with suppress(ValueError):
            return switch(text)
    if any(isinstance(each, inspect.CollectionType) for each in kinds) and not text.startswith("["):
        return [text] if text else []
    with suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text
