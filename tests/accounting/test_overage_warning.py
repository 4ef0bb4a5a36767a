import json
import logging
import re
import time
from contextlib import closing

import pytest

from cachefixd.base import paths
from cachefixd.extensions.overage_warning import Options, OverageWarning
from tests.accounting.calls import DOLLARS, LATER, Recorder, call, context, unified


@pytest.fixture(autouse=True)
def _log_warnings(caplog):
    caplog.set_level(logging.INFO, "cachefixd")


def run(*calls, **options):
    """One life of the daemon."""
    observer = OverageWarning(Options(enabled=True, **options), context())
    with closing(Recorder(context())) as telemetry:
        for each in calls:
            telemetry.record(each)
            with observer.guarded():
                observer.observe(each)
    return observer


def rows():
    path = paths.claude_dir() / "overage-warnings.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def past(threshold, window="7d", five_hour=0.78, reset=LATER, **fields):
    more = {f"{window}-surpassed-threshold": threshold, "upgrade-paths": "upgrade_plan, overage"}
    return call(unified(five_hour, 0.82, status="allowed_warning", reset=reset, more=more), **fields)


def lead_up(*used, reset=LATER, **fields):
    """Calls five minutes apart, the last of them five minutes ago."""
    return [
        call(unified(each, 0.82, reset=reset), started=time.time() - 300 * (len(used) - index), **fields)
        for index, each in enumerate(used)
    ]


def test_a_warning_with_its_projection(caplog):
    run(*lead_up(0.68, 0.73), past(0.75))
    assert re.fullmatch(
        r"\[overage-warning\] \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ Q5h=78% Q7d=82% \(surpassed 0\.75\) — "
        r"projected 100% in ~22 min, estimated continued burn ≈ \$1\.30/hr at API rates \(coarse\)\. "
        r"Upgrade paths: upgrade_plan, overage\.",
        *caplog.messages,
    )
    [row] = rows()
    assert row == {
        "ts": row["ts"],
        "trigger": {
            "status": "allowed_warning",
            "surpassed_threshold": 0.75,
            "overage_status": "unknown",
            "upgrade_paths": ["upgrade_plan", "overage"],
        },
        "snapshot": {"q5h_pct": 78, "q7d_pct": 82, "q5h_resets_at": LATER},
        "projection": {
            "min_to_100": 22,
            "tokens_per_min": 20_100,
            "cost_per_hr_usd_coarse": round(DOLLARS * 12, 2),
            "window_samples": 3,
            "window_minutes": 10,
        },
    }


def test_warming_up(caplog):
    run(*lead_up(0.7), past(0.75))
    assert "(surpassed 0.75) — projection unavailable (warming up). Upgrade paths" in caplog.text
    assert rows()[0]["projection"]["min_to_100"] is None


def test_no_projection_past_the_reset(caplog):
    soon = int(time.time()) + 600
    run(*lead_up(0.68, 0.73, reset=soon), past(0.75, reset=soon))
    assert "not on course for 100% before the reset" in caplog.text


def test_an_earlier_window_does_not_set_the_pace():
    run(*lead_up(0.95, 0.99, reset=1000)[:1], *lead_up(0.73), past(0.75))
    assert rows()[0]["projection"]["min_to_100"] == 22


def test_an_unpriced_model_has_no_burn_rate(caplog):
    run(*lead_up(0.68, 0.73, served_model="mystery"), past(0.75))
    assert "~22 min. Upgrade" in caplog.text
    assert rows()[0]["projection"]["cost_per_hr_usd_coarse"] is None


def test_once_for_each_threshold_and_window_across_restarts(caplog):
    calls = [past(0.75), past(0.75), past(0.75, "5h"), past(0.9, "5h"), past(0.75, reset=LATER + 18_000)]
    run(*calls)
    run(*calls)
    assert [row["trigger"]["surpassed_threshold"] for row in rows()] == [0.75, 0.75, 0.9, 0.75]
    assert len(caplog.messages) == 4


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        (unified(1.0, status="rejected"), "five-hour limit reached, resets 2096-10-02T07:06:40Z"),
        (unified(status="rejected", more={"7d-status": "rejected"}), "seven-day limit reached"),
        ({"anthropic-ratelimit-unified-reset": str(LATER)}, "Q5h=n/a Q7d=n/a (surpassed 1) — usage limit"),
    ],
)
def test_a_refusal(caplog, headers, words):
    run(*[call(headers, status=429, usage=None)] * 2)
    assert [row["trigger"]["status"] for row in rows()] == ["rejected"]
    assert words in caplog.text


def test_nothing_to_warn_about():
    no_overage = call(unified(0.99, more={"overage-status": "rejected"}))
    assert run(call(), no_overage, call({"retry-after": "9"}, status=429, usage=None)).state == "dormant"
    assert rows() == []


def test_quiet_and_another_folder(caplog, home):
    run(past(0.75), quiet=True, dir="~/elsewhere")
    assert (home / "elsewhere/overage-warnings.jsonl").read_text().count("\n") == 1
    assert (caplog.messages, rows()) == ([], [])


def test_a_failed_write_is_tried_again_without_repeating_the_line(caplog):
    paths.claude_dir().write_text("in the way")
    observer = run(past(0.75), past(0.75))
    assert observer.state == "failing"
    paths.claude_dir().unlink()
    observer.observe(past(0.75))
    assert (len(rows()), caplog.text.count("surpassed")) == (1, 1)


def test_it_warns_once_without_a_state_folder():
    paths.state_dir().parent.mkdir(parents=True)
    paths.state_dir().write_text("in the way")
    run(past(0.75), past(0.75))
    assert len(rows()) == 1
