"""Whether the daemon's memory stays flat over many requests: python -m bench.growth

Short sessions follow one another, each with a prompt of its own, and every other one is edited. The budget
for conversations is small, so that it fills early. Needs Linux.
"""

import argparse
import itertools
from contextlib import closing

from bench.latency import print_row
from tests.support.daemon import CACHEFIXD
from tests.support.isolation import isolated
from tests.support.traffic.conversations import MARKER, Call, encode, reminder, text
from tests.support.traffic.proxies import running_proxy, running_upstream

CONFIG = "[state]\nmemory_mb = 8\n"
TURNS = 10
READINGS = 10


def session(number):
    fields = {"model": "claude-opus-5-6", "system": [text(f"You are agent {number}.", cache_control=MARKER)]}
    extra = [text(reminder("<total_tokens>900 tokens left</total_tokens>"))] * (number % 2)
    messages = []
    for turn in range(TURNS):
        words = f"Step {turn} of job {number}"
        last = {"role": "user", "content": [*extra, text(words, cache_control=MARKER)]}
        yield Call(f"session-{number}", encode(fields | {"messages": [*messages, last]}))
        messages.append({"role": "user", "content": [*extra, text(words)]})
        messages.append({"role": "assistant", "content": [text(f"Done: {words}")]})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=10_000)
    step = parser.parse_args().requests // READINGS
    calls = itertools.chain.from_iterable(map(session, itertools.count()))
    with (
        isolated(),
        running_upstream(tls=False) as direct,
        running_proxy("cachefixd", [CACHEFIXD], direct, CONFIG) as proxy,
        closing(proxy.connect()) as client,
    ):
        print_row("Requests", ["MB", "CPU ms for each"])
        for reading in range(1, READINGS + 1):
            before = proxy.cpu_seconds()
            for call in itertools.islice(calls, step):
                client.first_byte_seconds(call)
            spent = (proxy.cpu_seconds() - before) * 1000 / step
            print_row(reading * step, [f"{proxy.megabytes():.1f}", f"{spent:.2f}"])


if __name__ == "__main__":
    main()
