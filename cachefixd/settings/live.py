"""The settings of a running daemon, which outlast a bad edit to the file."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from cachefixd.base import paths
from cachefixd.base.errors import UserError
from cachefixd.base.files import write_atomically
from cachefixd.proxy.route import plan_route
from cachefixd.settings.load import parse, read_file
from cachefixd.settings.model import Settings
from cachefixd.settings.secrets import redacted

_log = logging.getLogger("cachefixd")


class LiveSettings:
    def __init__(self, environ: Mapping[str, str]) -> None:
        """Raises UserError when the file is bad and no earlier copy can safely stand in."""
        self.environ = environ
        self.error: str | None = None  # why the file is not in force
        self._last_good = paths.state_dir() / "config.last-good.toml"
        self._stamp = _file_stamp()
        text = read_file()
        try:
            self.current = parse(text, environ)
            if text != self._remembered():
                plan_route(self.current.proxy)  # slow with TLS, so only for a file not yet known to work
        except UserError as error:
            stand_in = self._stand_in_for(text)
            if stand_in is None:
                raise
            self.current = stand_in
            self._refuse(error)
        else:
            self._remember(text)

    def reload(self, apply: Callable[[Settings], None], *, keep_route: bool = False) -> None:
        """When the file is bad or `apply` refuses it, raises UserError and keeps the current settings."""
        self._stamp = _file_stamp()
        try:
            text = read_file()
            settings = parse(text, self.environ)
            if keep_route:
                settings = msgspec.structs.replace(settings, proxy=self.current.proxy)
            apply(settings)
        except Exception as fault:  # a fault of ours in applying them must not end the daemon either
            ours = UserError(f"The settings could not be applied ({type(fault).__name__}).")
            error = fault if isinstance(fault, UserError) else ours
            self._refuse(error)
            raise UserError(f"{error} The daemon keeps its last good settings.") from fault
        self.current, self.error = settings, None
        if not keep_route:
            self._remember(text)

    def file_changed(self) -> bool:
        """Whether the file was saved since it was last read."""
        return _file_stamp() != self._stamp

    def _refuse(self, error: UserError) -> None:
        self.error = str(error)
        _log.warning("Keeping the last good settings. %s", error)

    def _stand_in_for(self, bad_text: str) -> Settings | None:
        text = self._remembered()
        # If the bad edit also moved the upstream, the old one would be sent the new one's key.
        if text and _routes(text) == _routes(bad_text):
            with suppress(UserError):
                return parse(text, self.environ)
        return None

    def _remembered(self) -> str:
        try:
            return self._last_good.read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            return ""

    def _remember(self, text: str) -> None:
        with suppress(OSError):
            # A file that holds a password is not copied.
            if not text or any(redacted(line) != line for line in _routes(text)):
                self._last_good.unlink(missing_ok=True)
            elif text != self._remembered():
                write_atomically(self._last_good, text.encode())


def _routes(text: str) -> list[str]:
    """Every line that may say where traffic goes, found without parsing."""
    return re.findall(r"(?im)^.*(?:://|upstream|_proxy).*$", text)


def _file_stamp() -> tuple[int, int] | None:
    try:
        found = paths.config_file().stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns
