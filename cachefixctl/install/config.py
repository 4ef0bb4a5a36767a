"""Set-up's changes to our own config file. The receipt lists them, so that they can be undone."""

import tomllib
from collections.abc import Mapping
from typing import Any

from cachefixctl.install.receipt import Receipt, record
from cachefixd.base import paths
from cachefixd.settings import keys
from cachefixd.settings.edit import set_values
from cachefixd.settings.load import load, read_file
from cachefixd.settings.secrets import redacted


def apply(changes: Mapping[keys.Key, Any]) -> None:
    """Save `changes`. A password in one of them makes the file owner-only."""
    receipt, saved = Receipt.read(), saved_values()
    for key, value in changes.items():
        record(receipt.config, ".".join(key), saved.get(key), value)
    receipt.write()
    if paths.config_file().exists() and any(redacted(str(each)) != str(each) for each in changes.values()):
        paths.config_file().chmod(0o600)
    set_values(changes)


def revert(*, dry_run: bool) -> str:
    """Take back what `apply` saved, and return the diff.

    Otherwise an old gateway or proxy would get the traffic of a later set-up.
    """
    receipt = Receipt.read()
    if not receipt.config:
        return ""
    saved = saved_values()
    changes = {tuple(dotted.split(".")): change for dotted, change in receipt.config.items()}
    diff = set_values(
        {key: change.before for key, change in changes.items() if saved.get(key) == change.after},
        dry_run=dry_run,
    )
    if not dry_run:
        receipt.config = {}
        receipt.write()
    return diff


def saved_values() -> dict[keys.Key, Any]:
    load({})  # raises a clear error if the file is bad
    return dict(keys.leaves(tomllib.loads(read_file().removeprefix("\ufeff"))))
