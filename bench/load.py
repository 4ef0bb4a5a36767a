"""Memory, disk and cache misses of one daemon over many conversations: `python -m bench.load`.

The conversations take turns, which is the worst order for what is kept in memory. Each has instructions
of its own, re-reads files with `read-dedupe` on, and now and then has its git status changed for
`context-pin` to repair. The simulator counts the misses. Memory is read as Linux gives it.
"""

import argparse
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cachefixctl.daemon import client
from cachefixctl.simulator import Simulator, serve
from cachefixctl.simulator.conversation import Conversation, over_http, reader, source_file
from cachefixd.base import paths
from tests.faults.support import DEDUPE, megabytes, settle
from tests.pipeline import drifts
from tests.support.daemon import Daemon
from tests.support.isolation import isolated

CLIENTS = 4
REPORTED_ROUNDS = 10


@dataclass(frozen=True)
class Round:
    """Totals at the start, or after every conversation has sent one more request."""

    requests: int
    edited: int
    misses: int
    rejections: int
    sent_mb: float
    memory_mb: float
    peak_mb: float
    journal_mb: float
    calls_mb: float


class Job:
    def __init__(self, number, url, instructions_kb):
        self.chance = random.Random(number)
        self.chat = Conversation(self.send, read=lambda path: source_file(path, 40))
        self.chat.system[2]["text"] += "\n" + self.chance.randbytes(instructions_kb * 500).hex()
        self.transport = over_http(url)
        self.sent = self.tasks = 0
        self.working = False

    def send(self, body, headers):
        self.sent += len(body)
        return self.transport(body, headers)

    def step(self):
        if not self.working:
            self.tasks += 1
            drifts.git_state(self.chat, self.tasks)
            files = self.chance.choices(range(self.tasks + 1), k=self.chance.randint(3, 8))
            self.chat.say(f"Task {self.tasks}: " + " ".join(f"m{number}.py" for number in files))
        self.working = self.chat.step()["stop_reason"] == "tool_use"


def on_disk(name):
    """With the write-ahead log, which SQLite reuses once it has reached 4 MB."""
    return sum(path.stat().st_size for path in paths.state_dir().glob(f"{name}*")) / 2**20


def rounds(conversations, turns, instructions_kb, memory_mb=None):
    api = Simulator(reader, keep_bodies=False)
    config = DEDUPE + (f"[state]\nmemory_mb = {memory_mb}\n" if memory_mb else "")
    with (
        serve(api) as server,
        Daemon(server.url, config=config) as daemon,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        jobs = [Job(number, daemon.url, instructions_kb) for number in range(conversations)]
        for number in range(turns + 1):
            list(pool.map(Job.step, jobs if number else []))
            settle()
            pipeline = client.get("/stats")["pipeline"]
            assert not pipeline["fault"] and not pipeline["counters"]["failures"], pipeline
            yield Round(
                requests=len(api.log),
                edited=pipeline["counters"]["edited"],
                misses=len(api.misses),
                rejections=len(api.rejections),
                sent_mb=sum(job.sent for job in jobs) / 2**20,
                memory_mb=megabytes(daemon, "VmRSS"),
                peak_mb=megabytes(daemon, "VmHWM"),
                journal_mb=on_disk("journal"),
                calls_mb=on_disk("calls"),
            )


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
