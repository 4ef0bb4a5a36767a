"""Checks `context`, the replay and `tune` against a corpus of real sessions. Exits with 1 if a check fails.

    python -m bench.corpus [FOLDER] [--only TEXT] [--skip-speed]
    make bench ONLY=corpus ARGS=FOLDER

FOLDER holds one Claude Code config folder for each repository. Nothing is written to it. It can also be
named by CACHEFIX_CORPUS. Without one, the check is skipped.
"""

import argparse
import os
import shutil
import statistics
import sys
from pathlib import Path

from bench.ledger import peak_megabytes, timed
from cachefixctl.context.breakdown import Breakdown
from cachefixctl.context.history import load
from cachefixctl.transcripts.selection import Filters
from cachefixctl.tune.plan import make_plan
from cachefixctl.whatif.levers import levers
from cachefixctl.whatif.replay import Replay
from cachefixctl.whatif.scenario import Refinding, Scenario
from cachefixd.base import paths
from tests.support.isolation import isolated

BILL_TOLERANCE, POINTS = 0.005, 4
FIRST_RUNS, LATER_RUNS, MEGABYTES = 20, 2, 400
WINDOWS, TESTS = (150_000, 200_000, 300_000), (Refinding.WIDE, Refinding.NARROW, Refinding.NONE)
GROUPS = ("fixed", "Read", "Bash", "other results", "tool_input", "thinking", "the rest")
# From an independent replay of the same sessions: percent of carried tokens in each of GROUPS, then percent
# of the bill saved by each of WINDOWS under each of TESTS.
EXPECTED = {
    "oh-my-posh": ((27, 12, 10, 7, 16, 17, 12), (21, 33, 40, 23, 31, 35, 18, 21, 23)),
    "context-evaluator": ((44, 36, 3, 3, 8, 1, 5), (-2, 2, 5, 0, 0, 0, 0, 0, 0)),
}
LEDGER = [sys.executable, "-m", "cachefixctl", "ledger", "--json"]
TUNE = [sys.executable, "-m", "cachefixctl", "tune", "--json"]
NO_WINDOW_ADVICE = ("context-evaluator",)


def carried_shares(history):
    shares = dict.fromkeys(GROUPS, 0)
    for part in Breakdown(history).parts():
        if part.kind == "result":
            shares[part.name if part.name in shares else "other results"] += part.carried
        else:
            shares[part.kind if part.kind in shares else "the rest"] += part.carried
    return [100 * tokens / sum(shares.values()) for tokens in shares.values()]


def check_repository(folder):
    """Yields each failure."""
    os.environ["CLAUDE_CONFIG_DIR"] = str(folder)
    history = load(Filters())
    replay, bill = Replay(history), history.selection.total.dollars
    split = sum(part.usd for part in Breakdown(history).parts())
    print(f"{folder.name}: ${bill:,.2f}; replayed {replay.bill / bill:.4%} of it, parts {split / bill:.4%}")
    if max(abs(replay.bill - bill), abs(split - bill)) > BILL_TOLERANCE * bill:
        yield f"{folder.name}: the replay or the parts are not the recorded bill"
    cases = [(window, test) for window in WINDOWS for test in TESTS]
    saved = [100 - 100 * replay.play(Scenario(window=window), test).usd / bill for window, test in cases]
    found = (carried_shares(history), saved)
    labels = (GROUPS, [f"{window // 1000}k {test.value}" for window, test in cases])
    for names, figures in zip(labels, found, strict=True):
        print("  " + ", ".join(f"{name} {figure:.1f}" for name, figure in zip(names, figures, strict=True)))
    ranked = [each for each in levers(replay) if abs(each.saving.low) >= 0.001 * bill]
    print("  " + ", ".join(f"{each.name} {100 * each.saving.low / bill:.1f}" for each in ranked))
    for row in zip(labels, found, EXPECTED.get(folder.name.rpartition("+")[2], ()), strict=False):
        for name, figure, expected in zip(*row, strict=True):
            if abs(figure - expected) > POINTS:
                yield f"{folder.name}: {name} is {figure:.1f}, and {expected} was expected"


def check_plans(folders):
    """Prints each repository's predicted saving, and yields each failure."""
    print("Saved by the plan of `tune`, in percent of the bill (replayed; task quality is unmeasured):")
    totals = []
    for folder in folders:
        os.environ["CLAUDE_CONFIG_DIR"] = str(folder)
        plan = make_plan(Filters())
        low, high = (100 * plan.share(usd) for usd in (plan.total[:2] if plan.total else (0, 0)))
        names = [each.change.name for each in plan.recommended]
        advice = ", ".join(names) or ("no advice" if plan.has_enough_history else "too little history")
        history = f"${plan.bill:,.0f}, {len(plan.history.selection.sessions)} sessions, {plan.days:.0f} days"
        print(f"  {folder.name} ({history}): {low:.1f} to {high:.1f}; {advice}")
        totals.append((low, high, plan.bill))
        if folder.name.endswith(NO_WINDOW_ADVICE) and "window" in names:
            yield f"{folder.name}: a window is advised"
    lows, highs, bills = zip(*totals, strict=True)
    for name, summary in (("median", statistics.median), ("least", min), ("most", max)):
        print(f"  {name}: {summary(lows):.1f} to {summary(highs):.1f}")
    print(
        f"  of all the dollars: {statistics.fmean(lows, bills):.1f} to {statistics.fmean(highs, bills):.1f}"
    )


def check_speed(folders, home):
    """Ratios are of CPU time, workers included, which other programs disturb less than the clock."""
    os.environ["CLAUDE_CONFIG_DIR"] = str(home / "all")
    (home / "all" / "projects").mkdir(parents=True)
    for folder in folders:
        for project in (folder / "projects").iterdir():
            (home / "all" / "projects" / f"{folder.name}-{project.name}").symlink_to(project)

    def afresh(measure, command):
        shutil.rmtree(paths.state_dir(), ignore_errors=True)
        return measure(command)

    ledger = statistics.median(afresh(timed, LEDGER)[1] for _ in range(3))
    megabytes = afresh(peak_megabytes, TUNE)
    first = afresh(timed, TUNE)[1] / ledger
    later = statistics.median(timed(TUNE)[1] for _ in range(3)) / ledger
    print(f"A first ledger run takes {ledger:.2f} s of CPU.")
    for what, figure, limit in (
        ("a first tune, in first ledger runs", first, FIRST_RUNS),
        ("a later tune, in first ledger runs", later, LATER_RUNS),
        ("peak memory in MB", megabytes, MEGABYTES),
    ):
        print(f"  {what}: {figure:.1f} (limit {limit})")
        if figure >= limit:
            yield f"{what} is {figure:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", nargs="?", type=Path, default=os.environ.get("CACHEFIX_CORPUS"))
    parser.add_argument("--only", default="", help="part of a repository's name")
    parser.add_argument("--skip-speed", action="store_true")
    options = parser.parse_args()
    if not options.corpus:
        print("The corpus check is skipped: give a folder of real sessions, or set CACHEFIX_CORPUS.")
        return
    found = sorted(each.parent for each in options.corpus.resolve().glob("*/projects"))
    if not (folders := [folder for folder in found if options.only in folder.name]):
        parser.error(f"no matching folder in {options.corpus} has a `projects` folder")
    with isolated() as home:
        failures = [failure for folder in folders for failure in check_repository(folder)]
        failures += check_plans(folders)
        if not options.skip_speed:
            failures += check_speed(folders, home)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
