"""The control commands and the daemon's start against `node -e 0`, interleaved in one run.

python -m bench.commands
"""

import argparse
import shutil
import statistics
import subprocess
import time
from functools import partial

from tests.app.upstream import ask, quota, serving
from tests.support.daemon import CACHEFIXCTL, CACHEFIXD, Daemon
from tests.support.isolation import isolated

COMMANDS = (
    "status",
    "status --json",
    "stats",
    "extensions",
    "config",
    "top --once",
    "enable usage-log",
    "--help",
)


def run(*argv):
    started = time.perf_counter()
    subprocess.run(argv, check=True, capture_output=True)
    return time.perf_counter() - started


def start(folder):
    """Until it serves."""
    started = time.perf_counter()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([CACHEFIXD, "--private", folder], **pipes) as daemon:
        assert daemon.stdout.readline().startswith(b"http://")
        elapsed = time.perf_counter() - started
        daemon.communicate()
    return elapsed


def measured(pid, column):
    return subprocess.check_output(["ps", "-o", f"{column}=", "-p", str(pid)], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--node", default=shutil.which("node"), required=not shutil.which("node"))
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    with isolated() as home, serving() as upstream, Daemon(upstream.url) as daemon:
        fresh = int(measured(daemon.process.pid, "rss"))
        upstream.headers = quota()
        for _ in range(200):
            ask(daemon.port)
        cases = {
            "node -e 0": partial(run, options.request, "-e", "0"),
            **{f"cachefixctl {each}": partial(run, CACHEFIXCTL, *each.split()) for each in COMMANDS},
            "cachefixd, until it serves": partial(start, home / "private"),
        }
        rounds = [[case() for case in cases.values()] for _ in range(options.rounds + 1)][1:]
        medians = [statistics.median(each) for each in zip(*rounds, strict=True)]
        print(f"{'':32}{'median ms':>10}{'x request':>8}")
        for name, median in zip(cases, medians, strict=True):
            print(f"{name:32}{median * 1e3:10.1f}{median / medians[0]:8.2f}")
        used = int(measured(daemon.process.pid, "rss"))
        print(f"resident memory: {fresh / 1024:.0f} MB at start, {used / 1024:.0f} MB after 200 small calls")


if __name__ == "__main__":
    main()
