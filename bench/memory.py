"""Memory while many huge requests arrive at once: python -m bench.memory --peer COMMAND

Each request is in a session of its own, and its reply takes a fifth of a second. In the second column every
request is edited. A peer is started as in `bench.latency`. Needs Linux.
"""

import argparse
import time

from bench.latency import MB, peer_command, print_row
from tests.support.daemon import CACHEFIXD
from tests.support.isolation import isolated
from tests.support.traffic.conversations import ToolLoop
from tests.support.traffic.proxies import running_proxy, running_upstream

EDITING = '[extensions.ttl-management]\nmain = "1h"\n'


def measure(proxy, call, requests):
    started = time.monotonic()
    served = proxy.answers_at_once(call, requests)
    seconds = time.monotonic() - started
    time.sleep(1)  # for the work that follows the replies
    return served, f"{seconds:.1f}", f"{proxy.peak_megabytes():.0f}", f"{proxy.megabytes():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=peer_command, action="append", default=[], metavar="COMMAND")
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--megabytes", type=float, default=30, help="of each request")
    options = parser.parse_args()
    call = ToolLoop(1).padded_to(options.megabytes * MB).call()
    proxies = [("cachefixd", [CACHEFIXD], None), ("edited", [CACHEFIXD], EDITING)]
    proxies += [(f"peer {number}", command, None) for number, command in enumerate(options.peer, 1)]
    columns = []
    with isolated(), running_upstream(tls=False) as direct:
        for name, command, config in proxies:
            with running_proxy(name, command, direct, config) as proxy:
                columns.append((name, *measure(proxy, call, options.requests)))
    for label, *cells in zip(("", "Served", "Seconds", "Peak MB", "MB afterwards"), *columns, strict=True):
        print_row(label, cells)


if __name__ == "__main__":
    main()
