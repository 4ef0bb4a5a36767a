"""Made-up calls, and a subscriber's day against a quota with known weights."""

import math
import random
import time

from cachefixd.accounting.recorder import CallRecorder
from cachefixd.api.call import Call
from cachefixd.api.prices import Prices
from cachefixd.api.usage import Usage
from cachefixd.base import paths
from cachefixd.extension_api.base import ExtensionContext

OPUS, HAIKU = "claude-opus-5-5", "claude-haiku-4-5"
USAGE = Usage(input=10, output=500, cache_read=90_000, cache_write=9_990, cache_write_1h=9_990)
DOLLARS = (10 * 4 + 500 * 20 + 90_000 * 0.2 + 9_990 * 8) / 1e6
LATER = 4_000_000_000
# Percent of the five-hour quota per million tokens of Opus.
WEIGHTS = {"input": 10, "output": 50, "cache_read": 0.5, "cache_write_5m": 12.5, "cache_write_1h": 20}


class Recorder(CallRecorder):
    """Writes each call at once."""

    def record(self, call):
        self.submit(call)
        self.flush()


def context(clock=time.time):
    return ExtensionContext(paths.state_dir(), paths.claude_dir(), Prices(), clock=clock)


def unified(five_hour=0.42, seven_day=0.1, *, status="allowed", reset=LATER, more=()):
    values = {
        "status": status,
        "5h-utilization": five_hour,
        "5h-reset": reset,
        "7d-utilization": seven_day,
        "7d-reset": LATER + 500_000,
        **dict(more),
    }
    return {f"anthropic-ratelimit-unified-{name}": str(v) for name, v in values.items() if v is not None}


def call(headers=(), **fields):
    usual = {
        "started": time.time(),
        "seconds_to_headers": 0.0,
        "status": 200,
        "auth": "subscription" if headers else "api-key",
        "thread": "main",
        "session_id": "s1",
        "requested_model": OPUS,
        "served_model": OPUS,
        "usage": USAGE,
    }
    return Call(response_headers=dict(headers), **usual | fields)


def working_day(seed, count, weights=WEIGHTS, *, counts_own=False, elsewhere=0.0, start=1.8e9):
    """`elsewhere` is the chance, at each call, that another machine has used some quota."""
    rng = random.Random(seed)
    now, reset, used, context = start, 0, 0.0, 20_000
    for _ in range(count):
        now += rng.expovariate(1 / 25)
        if rng.random() < 0.01:
            now += rng.uniform(700, 4000)
            used += rng.uniform(0, 5)  # a chat in the browser
        if now >= reset:
            reset, used = int(now) + 5 * 3600, 0.0
        if rng.random() < elsewhere:
            used += rng.expovariate(2)
        new, output = int(rng.lognormvariate(7, 1.2)), int(rng.lognormvariate(6, 1.2))
        model, scale = OPUS, 1
        if rng.random() < 0.3:
            model, scale = rng.choice([(OPUS, 1), (HAIKU, 0.25)])
            new *= 3
            usage = Usage(cache_read=rng.randrange(40_000), cache_write=new, cache_write_5m=new)
        else:
            read = 0 if rng.random() < 0.015 else context
            context = context + new if context < 300_000 else 20_000
            written = max(context - read, new)
            usage = Usage(cache_read=read, cache_write=written, cache_write_1h=written)
        usage.input, usage.output = rng.randint(1, 6), output
        spent = scale * sum(getattr(usage, kind) * weight for kind, weight in weights.items()) / 1e6
        shown = math.floor(used + spent * counts_own) / 100
        used += spent
        yield call(unified(shown, reset=reset), started=now, served_model=model, usage=usage)
