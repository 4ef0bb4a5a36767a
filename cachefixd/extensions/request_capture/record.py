"""One captured call, as it is stored."""

import msgspec

from cachefixd.api.call import Auth
from cachefixd.api.usage import Usage
from cachefixd.prompt.rawjson import Buffer

VERSION = 1


class About(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All but the bodies. The defaults serve for a request that was saved some other way."""

    cachefix_capture: int | None = None  # the format's version
    time: float | None = None  # when the request arrived
    status: int = 200
    conversation: str | None = None
    auth: Auth | None = None
    usage: Usage | None = None
    headers: dict[str, str] = {}
    added_betas: list[str] = []


def encode(about: About, body: list[Buffer], sent: list[Buffer] | None) -> list[Buffer]:
    """The bodies go in as they are, since decoding them could change numbers, escapes and key order."""
    ours = [b',\n"sent":', *sent] if sent else []
    return [msgspec.json.encode(about)[:-1], b',\n"body":', *body, *ours, b"}\n"]
