"""The ledger beside ccusage in the same run, on real transcripts and on a generated tree.

    python -m bench.ledger CORPUS --ccusage /path/to/ccusage

CORPUS is a Claude Code config folder, or a folder of them. It is copied, and never changed. Without it only
the generated tree, whose true totals are known, is measured.
Memory is the peak of all processes together, with shared pages counted once. It needs Linux.
"""

import argparse
import json
import math
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from cachefixd.base import paths
from tests.ledger import rows
from tests.ledger.trees import generate
from tests.support.isolation import isolated

LEDGER = [str(Path(sys.executable).with_name("cachefixctl")), "ledger"]
PEER_KEYS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_write": "cacheCreationTokens",
    "cache_read": "cacheReadTokens",
    "usd": "totalCost",
}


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
    """Back to a first run: no index, and nothing cached."""
    for folder in (paths.state_dir(), paths.cache_dir()):
        shutil.rmtree(folder, ignore_errors=True)


def output_of(command):
    return json.loads(subprocess.run([*command, "--json"], check=True, capture_output=True).stdout)


def copy_sample(corpus, megabytes, seed):
    """Fill the config folder with whole transcripts, drawn at random. Returns their size."""
    files = sorted(corpus.glob("**/projects/**/*.jsonl"))
    if not files:
        sys.exit(f"No transcripts in a `projects` folder under {corpus}.")
    random.Random(seed).shuffle(files)
    size = 0
    for file in files:
        if size >= megabytes * 1e6:
            break
        parts = file.relative_to(corpus).parts
        target = paths.claude_dir().joinpath(*parts[parts.index("projects") :])
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
        size += target.stat().st_size
    return size


def on_corpus(megabytes, options):
    shutil.rmtree(paths.claude_dir(), ignore_errors=True)
    size = copy_sample(options.corpus, megabytes, options.seed)
    forget()
    ours = output_of([*LEDGER, "daily"])["totals"]
    print(f"\nReal sessions: {size / 1e6:,.0f} MB, {ours['calls']:,} calls, ${ours['usd']:,.2f}")
    if options.ccusage:
        theirs = output_of(peer(options))["totals"]
        differences = (f"{key} {round(ours[key] - theirs[name], 2):+,}" for key, name in PEER_KEYS.items())
        print(f"Beyond ccusage's totals: {', '.join(differences)}")
    measure(options)


def on_generated_tree(options):
    shutil.rmtree(paths.claude_dir(), ignore_errors=True)
    truth = generate(paths.claude_dir(), int(options.generated * 1e6), seed=options.seed)
    forget()
    found = output_of([*LEDGER, "breaks"])
    totals = {name: found["totals"][name] for name in truth.totals}
    causes = {row["class"]: row["breaks"] for row in found["classes"]}
    if (totals, causes) != (truth.totals, truth.misses):
        sys.exit(f"Wrong: found {totals} and {causes}, but planted {truth}")
    print(f"\nGenerated: {truth.size / 1e6:,.0f} MB, {totals['calls']:,} calls; totals and misses are exact")
    measure(options)


def peer(options):
    return [options.ccusage, "claude", "daily", "--offline"]


def measure(options):
    """Time the commands on what the config folder holds, and print a table."""
    live = max(paths.claude_dir().glob("projects/*/*.jsonl"), key=lambda path: path.stat().st_size)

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
        cases = {"ccusage daily": (peer(options), None), **cases}
    samples = {name: [] for name in cases}
    for _ in range(options.rounds):
        for name, (command, prepare) in cases.items():
            if prepare:
                prepare()
            samples[name].append(timed(command))
    medians = {
        name: [statistics.median(column) for column in zip(*runs, strict=True)]
        for name, runs in samples.items()
    }
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}  times faster than ccusage")
    for name, (command, prepare) in cases.items():
        if prepare:
            prepare()
        wall, cpu = medians[name]
        theirs = medians.get("ccusage daily")
        against = f"{theirs[0] / wall:.1f} (CPU {theirs[1] / cpu:.1f})" if theirs else ""
        print(f"{name:24}{wall:8.2f}{cpu:8.2f}{peak_megabytes(command):9.0f}  {against}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ccusage", type=os.path.abspath, help="the ccusage program")
    parser.add_argument("corpus", nargs="?", type=Path, help="real transcripts")
    parser.add_argument(
        "--parts", type=float, nargs="*", default=[100, 10], metavar="MB", help="samples of the corpus to add"
    )
    parser.add_argument("--generated", type=float, default=200, metavar="MB", help="0 leaves the tree out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    node = shutil.which("node")
    with isolated() as home:
        if node:  # ccusage starts through it
            (home / "bin" / "node").symlink_to(node)
        for megabytes in (math.inf, *options.parts) if options.corpus else ():
            on_corpus(megabytes, options)
        if options.generated:
            on_generated_tree(options)


if __name__ == "__main__":
    main()
