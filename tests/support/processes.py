"""Processes that are not the test's own children."""

import psutil


def alive(pid):
    """A zombie is not: a container may have nothing that reaps it."""
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def naming(path):
    """Those with `path` in their command line."""
    return [
        each for each in psutil.process_iter(["cmdline"]) if str(path) in " ".join(each.info["cmdline"] or ())
    ]
