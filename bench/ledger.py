"""The ledger on generated trees with known totals, beside ccusage in the same run.

    python -m bench.ledger --megabytes 1000 --ccusage /path/to/ccusage

Memory is the peak of all processes together, with shared pages counted once. It needs Linux.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from cachefixd.base import folders, paths
from tests.ledger import rows
from tests.ledger.trees import generate
from tests.support.isolation import isolated

LEDGER = [str(Path(sys.executable).with_name("cachefixctl")), "ledger"]


def timed(command):
    """Seconds on the clock and on the CPU, workers included."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_megabytes(command):
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                peak = max(peak, resident_kilobytes(process.pid))
            time.sleep(0.02)
    return peak / 1024


def resident_kilobytes(pid):
    folder = Path(f"/proc/{pid}")
    own = [
        line.split()[1] for line in (folder / "smaps_rollup").read_text().splitlines() if line[:4] == "Pss:"
    ]
    children = [child for task in folder.glob("task/*/children") for child in task.read_text().split()]
    return sum(map(int, own)) + sum(map(resident_kilobytes, children))


def forget():
    """Back to a first run: no index, and no cached prices."""
    for folder in (paths.state_dir(), platformdirs.user_cache_path(folders.APP)):
        shutil.rmtree(folder, ignore_errors=True)


def check(truth):
    found = json.loads(subprocess.run([*LEDGER, "breaks", "--json"], check=True, capture_output=True).stdout)
    totals = {name: found["totals"][name] for name in truth.totals}
    classes = {row["class"]: row["breaks"] for row in found["classes"]}
    if (totals, classes) != (truth.totals, truth.breaks):
        sys.exit(f"Wrong: found {totals} and {classes}, but planted {truth}")


def measure(title, size, options, **shape):
    """Prints a table, and returns the time of the first run."""
    folder = paths.claude_dir()
    shutil.rmtree(folder, ignore_errors=True)
    truth = generate(folder, size, seed=options.seed, **({"result_bytes": options.result_bytes} | shape))
    os.sync()
    forget()
    check(truth)
    live = max(folder.glob("projects/*/*.jsonl"), key=lambda path: path.stat().st_size)

    def append():
        with live.open("ab") as file:
            file.write(rows.encode([rows.assistant(time.time_ns(), output=1)]))

    cases = {
        "first run, daily": ([*LEDGER, "daily"], forget),
        "again, daily": ([*LEDGER, "daily"], None),
        "after an append, daily": ([*LEDGER, "daily"], append),
        "again, overview": (LEDGER, None),
    }
    if options.ccusage:
        cases = {"ccusage daily": ([options.ccusage, "claude", "daily", "--offline"], None), **cases}
    samples = {name: [] for name in cases}
    for _ in range(options.rounds):
        for name, (command, prepare) in cases.items():
            if prepare:
                prepare()
            samples[name].append(timed(command))
    medians = {
        name: [statistics.median(each) for each in zip(*runs, strict=True)] for name, runs in samples.items()
    }
    print(
        f"\n{title}: {truth.size / 1e6:,.0f} MB, {truth.totals['calls']:,} calls; totals and breaks are exact"
    )
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}  times faster than ccusage")
    for name, (command, prepare) in cases.items():
        if prepare:
            prepare()
        wall, cpu = medians[name]
        peer = medians.get("ccusage daily")
        against = f"{peer[0] / wall:.1f} (CPU {peer[1] / cpu:.1f})" if peer else ""
        print(f"{name:24}{wall:8.2f}{cpu:8.2f}{peak_megabytes(command):9.0f}  {against}")
    return medians["first run, daily"][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccusage", type=os.path.abspath, help="the ccusage program")
    parser.add_argument("--megabytes", type=float, default=200, help="the size of the large tree")
    parser.add_argument("--result-bytes", type=int, default=2500, help="smaller results mean more calls")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    node = shutil.which("node")
    with isolated() as home:
        if node:  # ccusage starts through it
            (home / "bin" / "node").symlink_to(node)
        size = int(options.megabytes * 1e6)
        small = measure("A tenth", size // 10, options)
        large = measure("The tree", size, options)
        measure("Large tool results", size, options, result_bytes=options.result_bytes * 16)
        measure("One large file", size * 7 // 10, options, one_file=True)
    print(f"\nTen times the data took {large / small:.1f} times as long.")


if __name__ == "__main__":
    main()
