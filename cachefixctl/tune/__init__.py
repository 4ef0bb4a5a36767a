"""One plan to lower the bill, from a replay of the user's own history.

`situation` reads what is in force, `changes` lists what could be changed, and `plan` chooses.
`apply` and `undo` edit the settings and keep the `receipt`, and `follow_up` compares it with later bills.
"""

from pathlib import Path

from cachefixd.base import paths


def receipt_file() -> Path:
    """Here, so that the ledger can look for it without importing the rest."""
    return paths.state_dir() / "tune.json"
