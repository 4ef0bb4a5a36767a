"""Which requests are served at all. Any web page can reach loopback, directly or by DNS rebinding."""

import ipaddress
import socket

from cachefixd.proxy.hosts import unmapped
from cachefixd.proxy.messages import Headers, header
from cachefixd.proxy.responses import Refusal
from cachefixd.proxy.settings import ProxySettings

MISDIRECTED = 421
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def admit(target: bytes, headers: Headers, sock: socket.socket, settings: ProxySettings) -> None:
    """Raise `Refusal` for a request from a web page, or for another host."""
    if not target.startswith(b"/"):
        raise Refusal("this is not a forward proxy; give its address in ANTHROPIC_BASE_URL", 501)
    # A browser sends no Origin for an image or a link, but does say that another site asked.
    if header(headers, b"origin") is not None or header(headers, b"sec-fetch-site") not in (None, "none"):
        raise Refusal("requests from web pages are refused", MISDIRECTED)
    host = header(headers, b"host")
    if host is not None and sock.family != socket.AF_UNIX and not _is_ours(_name(host), sock, settings):
        raise Refusal(
            f"the host {_name(host)[:100]!a} is not ours; if it is, add it to proxy.allowed_hosts",
            MISDIRECTED,
        )


def _is_ours(name: str, sock: socket.socket, settings: ProxySettings) -> bool:
    if name in LOOPBACK_NAMES or name in map(_name, (settings.bind, *settings.allowed_hosts)):
        return True
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or str(address) == unmapped(sock.getsockname()[0])


def _name(host: str) -> str:
    """The host without its port, which a container or a tunnel may have mapped."""
    host = host.strip().lower()
    if host.startswith("["):
        return host[1:].partition("]")[0]
    return (host.partition(":")[0] if host.count(":") == 1 else host).removesuffix(".")
