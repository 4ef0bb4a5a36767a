"""How long a cache entry lives. Hooks import this on every run, so it imports nothing."""

FIVE_MINUTES, HOUR = 300, 3600
TTL_SECONDS = {"5m": FIVE_MINUTES, "1h": HOUR}


def written_ttl(written: float, written_1h: float) -> str | None:
    """The lifetime of the entry that a call wrote, from its billed tokens. None if it wrote nothing.

    One-hour markers must come before five-minute ones. So if any token was written for five minutes, the
    last marker was a five-minute one, and that is how long the whole prefix stays readable.
    """
    if not written and not written_1h:
        return None
    return "1h" if written_1h >= written else "5m"
