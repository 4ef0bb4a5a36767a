import hashlib
import json
import re
import subprocess
import sys

from cachefixd.api.usage import Usage
from cachefixd.base import paths
from cachefixd.base.jsonl import append_row
from cachefixd.extensions.usage_log import Options, UsageLog
from tests.accounting.calls import HAIKU, LATER, OPUS, call, context, unified


def logged(*calls):
    observer = UsageLog(Options(enabled=True), context())
    for each in calls:
        observer.observe(each)
    return [json.loads(line) for line in (paths.claude_dir() / "usage.jsonl").read_text().splitlines()]


def test_the_row():
    more = {"overage-status": "rejected", "overage-utilization": 0, "representative-claim": "five_hour"}
    headers = unified(0.45, more=more) | {"request-id": "req_1", "anthropic-organization-id": "org"}
    before, another_account = headers | unified(0.42), call(unified(0.9), account="other")
    first, _, row = logged(call(before), another_account, call(status=500, usage=None), call(headers))
    assert re.fullmatch("[0-9a-f]{8}", first["sid"])
    assert first["q5h_delta"] == 0
    assert row == {
        "v": 1,
        "ts": row["ts"],
        "sid": first["sid"],
        "model": OPUS,
        "speed": "",
        "service_tier": "",
        "input_tokens": 10,
        "output_tokens": 500,
        "cache_creation_input_tokens": 9990,
        "cache_read_input_tokens": 90_000,
        "ephemeral_1h_input_tokens": 9990,
        "ephemeral_5m_input_tokens": 0,
        "web_search_requests": 0,
        "q5h": 0.45,
        "q7d": 0.1,
        "q5h_reset": LATER,
        "q7d_reset": LATER + 500_000,
        "qstatus": "allowed",
        "qoverage": "rejected",
        "qclaim": "",
        "qfallback_pct": 0,
        "cache_hit_rate": 0.9,
        "q5h_delta": 0.03,
        "q7d_delta": 0,
        "requested_model": OPUS,
        "qoverage_util": 0,
        "qrepresentative_claim": "five_hour",
        "org_id": hashlib.sha256(b"org").hexdigest()[:16],
        "request_id": "req_1",
    }


def test_values_that_readers_would_refuse_are_made_to_fit():
    headers = unified(2.5, status="New-Status", more={"representative-claim": "seven_day_overage_included"})
    odd = {"served_model": "Gateway/Claude-Opus-5:0", "requested_model": None, "usage": Usage(speed="slow")}
    [row] = logged(call(headers | {"request-id": "r" * 65}, **odd))
    assert (row["model"], row["speed"], row["q5h"], row["qstatus"]) == ("gateway-claude-opus-5-0", "", 2, "")
    assert not {"qrepresentative_claim", "request_id", "requested_model", "model_mismatch"} & set(row)


def test_an_alias_is_no_mismatch():
    alias, other = logged(*(call(requested_model=HAIKU, served_model=m) for m in (f"{HAIKU}-20251001", OPUS)))
    assert "model_mismatch" not in alias
    assert other["model_mismatch"] is True


def test_half_a_line_does_not_spoil_the_next(home):
    (home / "log").write_text('{"v":')
    UsageLog(Options(path="~/log"), context()).observe(call())
    torn, whole = (home / "log").read_text().splitlines()
    assert (torn, json.loads(whole)["model"]) == ('{"v":', OPUS)


def appending(path, first=""):
    program = (
        f"import sys, pathlib, resource; from cachefixd.base.jsonl import append_row; {first}\n"
        "while True: append_row(pathlib.Path(sys.argv[1]), {'text': 'x' * 600}); print(flush=True)"
    )
    return subprocess.Popen(
        [sys.executable, "-c", program, path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_a_full_disk_leaves_only_whole_lines(home):
    errors = appending(home / "log", "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))").communicate()[
        1
    ]
    assert b"No space left" in errors
    assert (home / "log").read_text() == ('{"text":"' + "x" * 600 + '"}\n') * 3


def test_two_writers_that_are_killed_leave_whole_lines(home):
    writers = [appending(home / "log") for _ in range(2)]
    for writer in writers:
        writer.stdout.read(2000)
    for writer in writers:
        writer.kill()
        writer.communicate()
    append_row(home / "log", {"text": "x" * 600})
    lines = (home / "log").read_text().splitlines()
    assert len(lines) > 4000
    assert set(lines) == {'{"text":"' + "x" * 600 + '"}'}


def test_a_row_cut_between_pages_is_removed(home):
    row = '{"n":1234567890}\n'
    (home / "log").write_text(("{}\n" + row * 300)[:4096])
    append_row(home / "log", {"n": 1234567890})
    assert (home / "log").read_text() == "{}\n" + row * 241
