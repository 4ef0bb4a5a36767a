"""The `[proxy]` table of the settings file."""

from typing import Annotated

import msgspec
from msgspec import Meta

from cachefixd.api.hosts import ANTHROPIC_URL


class ProxySettings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 9801
    allowed_hosts: tuple[str, ...] = ()
    upstream: str = ANTHROPIC_URL
    timeout_seconds: Annotated[float, Meta(gt=0)] = 600
    drain_seconds: Annotated[float, Meta(ge=0)] = 600
    verify_tls: bool = True
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    https_proxy: str | None = None
    http_proxy: str | None = None
    no_proxy: str = ""
