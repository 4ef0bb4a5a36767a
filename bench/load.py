"""Memory, disk and cache misses of one daemon over many conversations: `python -m bench.load`.

The conversations take turns, which is the worst order for what is kept in memory. Each has instructions
of its own, re-reads files with `read-dedupe` on, and now and then has its git status changed for
`context-pin` to repair. The simulator counts the misses. Memory is read as Linux gives it.
"""

import argparse
import sys

from tests.faults.soak import rounds
from tests.support.isolation import isolated

REPORTED_ROUNDS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=500)
    parser.add_argument("--turns", type=int, default=40, help="requests in each conversation")
    parser.add_argument("--instructions-kb", type=int, default=20, help="text that no two of them share")
    parser.add_argument("--memory-mb", type=float, help="state.memory_mb, if not the default")
    options = parser.parse_args()
    print("requests  edited  misses  rejected  sent MB  memory MB  peak MB  journal MB  calls MB")
    with isolated():
        for number, last in enumerate(rounds(**vars(options))):
            if number in (1, options.turns) or number % max(options.turns // REPORTED_ROUNDS, 1) == 0:
                print(
                    f"{last.requests:8} {last.edited:7} {last.misses:7} {last.rejections:9}"
                    f" {last.sent_mb:8.0f} {last.memory_mb:10.1f} {last.peak_mb:8.1f}"
                    f" {last.journal_mb:11.1f} {last.calls_mb:9.1f}",
                    flush=True,
                )
    print(f"The journal holds {last.journal_mb / last.sent_mb:.1%} as much as the clients sent.")
    sys.exit(bool(last.misses or last.rejections))


if __name__ == "__main__":
    main()
