"""A client of the daemon's control socket. It imports little, since `status` has to start fast."""

import json
import socket
from os import PathLike, fspath
from typing import Any

from cachefixd.base import folders
from cachefixd.base.errors import UserError

TIMEOUT_SECONDS = 20.0  # longer than the daemon's own limit on a probe


class DaemonDown(UserError):
    """Nothing listens on the control socket."""

    def __init__(self) -> None:
        super().__init__(
            "cachefixd is not running. Start it with `cachefixctl service start`, "
            "or install it with `cachefixctl setup`."
        )


class DaemonSilent(UserError):
    """A daemon is there, but it gave no whole answer."""

    def __init__(self) -> None:
        super().__init__("cachefixd does not answer. Try `cachefixctl service restart`.")


def get(path: str, *, at: PathLike[str] | None = None, timeout: float = TIMEOUT_SECONDS) -> Any:
    """The decoded answer. `at` is the socket of a private daemon. A refusal raises UserError."""
    return _ask("GET", path, at, timeout)


def post(path: str, *, at: PathLike[str] | None = None, timeout: float = TIMEOUT_SECONDS) -> Any:
    return _ask("POST", path, at, timeout)


def _ask(method: str, path: str, at: PathLike[str] | None, timeout: float) -> Any:
    try:
        with _connect(at, timeout) as connection, connection.makefile("rb") as stream:
            # Under HTTP/1.0 the body is whatever comes before the close, so no parser is needed.
            connection.sendall(f"{method} {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            head, _, body = stream.read().partition(b"\r\n\r\n")
        answer = json.loads(body)
    except (OSError, ValueError) as error:
        raise DaemonSilent from error
    if head.split()[1] != b"200":
        raise UserError(answer["error"]["message"])
    return answer


def _connect(at: PathLike[str] | None, timeout: float) -> socket.socket:
    for address in [fspath(at)] if at else folders.control_sockets():
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(timeout)
        try:
            connection.connect(address)
            return connection
        except (TimeoutError, BlockingIOError):
            connection.close()
            raise
        except OSError:
            connection.close()
    raise DaemonDown
