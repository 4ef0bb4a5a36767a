"""What a test needs of the machine. Without it the test skips, but in CI it fails."""

import os
import shutil

import pytest

# Read now: tests run with an empty environment.
IN_CI = bool(os.environ.get("CI"))


def lacking(reason):
    """Stop the test, if there is a reason to."""
    if reason:
        (pytest.fail if IN_CI else pytest.skip)(reason)


def program(*names):
    """The path of the first of these that is installed."""
    found = next(filter(None, map(shutil.which, names)), None)
    lacking(not found and f"{names[0]} is not installed")
    return found
