"""What a model accepts in mid-conversation, and whether it binds thinking to what came before."""

import functools
import re
from typing import NamedTuple

# The whole id must be understood: matching on its start would price an unknown model as an older one.
_MODEL_ID = re.compile(
    r"""(?:.*[/.:])?claude-
    (?: (?P<family>[a-z]+)-(?P<version>\d(?:[-.]\d\d?)?)
      | (?P<old_version>\d(?:[-.]\d)?)-(?P<old_family>[a-z]+) )
    (?:-v\d)? (?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))? (?:-v\d)? (?::\d)?""",
    re.VERBOSE,
)
# The first version of each family that has the feature.
_SYSTEM_MESSAGES = {"opus": (4, 8), "sonnet": (5, 5), "haiku": (5, 5), "fable": (0, 0), "mythos": (0, 0)}
_BINDING = {"opus": (5, 5), "sonnet": (5, 5), "haiku": (5, 5), "fable": (5, 1), "mythos": (5, 1)}

_NAME = re.compile(r"([a-z]+)-(\d+)-(\d+)")


class ModelCapabilities(NamedTuple):
    system_messages: bool
    tool_changes: bool
    binds_thinking: bool


def plain_id(model: str) -> str:
    return model.strip().lower().removesuffix("[1m]")


def model_name(model: str) -> str:
    """One name for a model, such as `opus-4-5`, however a client or gateway spells its id."""
    model = plain_id(model)
    parts = _MODEL_ID.fullmatch(model)
    if not parts:
        return model
    major, _, minor = (parts["version"] or parts["old_version"]).replace(".", "-").partition("-")
    return f"{parts['family'] or parts['old_family']}-{major}-{minor or 0}"


@functools.lru_cache(64)
def capabilities(model: str) -> ModelCapabilities:
    """An unknown model gets the cautious answers: it accepts nothing, and binds."""
    name = _NAME.fullmatch(model_name(model))
    if not name or name[1] not in _BINDING:
        return ModelCapabilities(system_messages=False, tool_changes=False, binds_thinking=True)
    family, version = name[1], (int(name[2]), int(name[3]))
    modern = version >= _SYSTEM_MESSAGES[family]
    return ModelCapabilities(
        system_messages=modern, tool_changes=modern, binds_thinking=version >= _BINDING[family]
    )
