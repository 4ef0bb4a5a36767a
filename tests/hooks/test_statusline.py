import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from datetime import UTC, datetime
from urllib.request import Request, urlopen

import pytest

from cachefixctl.hooks import catalog
from cachefixctl.hooks.statusline import data
from cachefixctl.simulator import Quota, Simulator, serve
from cachefixd.base import paths
from tests.hooks.support import call, iso
from tests.support.daemon import CACHEFIXCTL, Daemon, write_config

USAGE = {"input_tokens": 2, "cache_creation_input_tokens": 2000, "cache_read_input_tokens": 140_000}


def status(handed, argv=None, **env):
    text = json.dumps(handed)
    done = subprocess.run(
        argv or catalog.statusline_argv(), input=text, capture_output=True, text=True, env=os.environ | env
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.removesuffix("\n").removesuffix(" | peak")


def save(name, value):
    path = paths.claude_dir() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value, indent=2))


def later(minutes):
    return int(time.time()) + minutes * 60 + 45


def save_session(tier, ago):
    cache = {"ttl_tier": tier, "cache_read": 9000, "cache_creation": 1000, "timestamp": iso(ago)}
    save("quota-status/sessions/s1.json", {"cache": cache})


def warning(status="allowed_warning", minutes=None, resets=60, ago=0):
    record = {
        "ts": iso(ago),
        "trigger": {"status": status, "surpassed_threshold": 0.75},
        "snapshot": {"q5h_resets_at": later(resets)},
        "projection": {"min_to_100": minutes},
    }
    return json.dumps(record) + "\n"


def test_without_a_proxy_it_shows_what_the_client_hands_it():
    handed = {
        "rate_limits": {
            "five_hour": {"used_percentage": 42.5, "resets_at": later(130)},
            "seven_day": {"used_percentage": 18, "resets_at": later(76 * 60)},
        },
        "prompt_cache": {"ttl": "1h", "expires_at": later(52)},
        "context_window": {"current_usage": USAGE},
    }
    expected = "5h 43% (2h10m) | 7d 18% (3d4h) | cache 1h, 52m left | hit 98% | ctx 142k"
    assert status(handed) == status(handed, [CACHEFIXCTL, "statusline"]) == expected
    report = json.loads(status(handed, [CACHEFIXCTL, "statusline", "--json"]))
    assert (report["context_tokens"], report["hit_percent"], report["daemon_down"]) == (142_002, 98.6, False)


def test_the_daemons_files_fill_in_and_a_past_window_is_dropped():
    windows = {
        "five_hour": {"pct": 97, "resets_at": later(-5)},
        "seven_day": {"pct": 60, "resets_at": later(9)},
    }
    save("quota-status/account.json", windows)
    save_session("5m", ago=400)
    assert status({"session_id": "s1"}) == "7d 60% (9m) | cache 5m, expired | hit 90% | ctx 10k"


def test_spending_in_another_session_shows():
    resets_at = later(9)
    save("quota-status/account.json", {"five_hour": {"pct": 60, "resets_at": resets_at}})
    assert (
        status({"rate_limits": {"five_hour": {"used_percentage": 20, "resets_at": resets_at}}})
        == "5h 60% (9m)"
    )


@pytest.mark.parametrize(
    ("client", "daemon", "shown"), [("1h", "5m", "cache 1h, 2m left"), ("5m", "1h", "cache 1h, 59m left")]
)
def test_the_longer_tier_is_the_main_threads(client, daemon, shown):
    save_session(daemon, ago=5)
    assert status({"session_id": "s1", "prompt_cache": {"ttl": client, "expires_at": later(2)}}).startswith(
        shown
    )


def test_after_a_compaction_the_old_size_is_not_shown():
    save_session("1h", ago=5)
    assert "ctx" not in status({"session_id": "s1", "context_window": {"current_usage": None}})


def test_an_older_client_gets_the_tier_from_its_transcript(session):
    session.add(call(50_000, tier="1h", ago=610))
    assert status({"transcript_path": str(session.transcript)}) == "cache 1h, 49m left"


@pytest.mark.parametrize(
    ("latest", "shown"),
    [
        ({}, "! past 75%"),
        ({"minutes": 22, "ago": 70}, "! 100% in ~20m"),
        ({"status": "rejected"}, "! limit reached"),
        ({"resets": -5}, "no calls yet"),
    ],
)
def test_the_latest_warning_shows_while_its_window_lasts(latest, shown):
    save("overage-warnings.jsonl", warning(minutes=300) * 100 + warning(**latest))
    assert status({}) == shown


def test_a_warning_goes_when_the_api_withdraws_it():
    save("overage-warnings.jsonl", warning("rejected", ago=60))
    save("quota-status/account.json", {"status": "allowed", "timestamp": iso()})
    assert status({}) == "no calls yet"


@pytest.mark.parametrize(
    ("day", "hour", "peak"), [(4, 12, False), (4, 13, True), (8, 18, True), (8, 19, False), (9, 14, False)]
)
def test_peak_hours_follow_the_clock(day, hour, peak):
    now = datetime(2027, 1, day, hour, 30, tzinfo=UTC).timestamp()
    handed = {"rate_limits": {"five_hour": {"used_percentage": 1, "resets_at": now + 60}}}
    assert data.gather(handed, now, [])["peak_hour"] is peak


@pytest.mark.parametrize(
    "junk", ["", "{", "[]", '{"five_hour": {"pct": "\\u001b[2J", "resets_at": NaN}, "cache": 1}']
)
def test_damaged_files_cost_only_their_own_readings(junk):
    for name in "quota-status/account.json", "quota-status/sessions/s1.json", "overage-warnings.jsonl":
        save(name, junk)
    handed = {"session_id": "s1", "context_window": {"current_usage": USAGE}, "prompt_cache": {"ttl": "\x1b"}}
    assert status(handed) == "hit 98% | ctx 142k"


def test_a_dead_daemon_is_plain_to_the_client_that_needs_it():
    with Daemon() as daemon:
        write_config(f"[proxy]\nport = {daemon.port}\n")
        assert status({}, ANTHROPIC_BASE_URL=daemon.url) == "no calls yet"
        daemon.kill()
        assert status({}, ANTHROPIC_BASE_URL=f"{daemon.url}/") == "cachefixd is DOWN: run cachefixctl doctor"
        assert status({}) == "no calls yet"
        write_config(f"[proxy]\nport = {daemon.port - 1}\n")
        assert status({}, ANTHROPIC_BASE_URL=daemon.url) == "no calls yet"


def test_the_spare_control_socket_shows_a_live_daemon():
    spare = paths.spare_control_socket()
    with socket.socket() as refusing, socket.socket(socket.AF_UNIX) as control:
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        routed = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}", "CACHE_FIX_PROXY_PORT": str(port)}
        assert "DOWN" in status({}, **routed)
        spare.parent.mkdir()
        try:
            control.bind(str(spare))
            control.listen()
            assert "DOWN" not in status({}, **routed)
        finally:
            shutil.rmtree(spare.parent)


def test_a_port_held_for_a_dead_daemon_differs_from_another_proxy():
    def answer_once():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        routed = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}", "CACHE_FIX_PROXY_PORT": str(port)}
        threading.Thread(target=answer_once, daemon=True).start()
        assert "DOWN" not in status({}, **routed)
        assert "DOWN" in status({}, **routed)


def test_it_reads_what_the_daemon_writes():
    config = '[extensions.overage-warning]\nenabled = true\ndir = "alerts"\n'
    body = {"model": "claude-opus-4-5", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
    body["system"] = [{"type": "text", "text": "word" * 8000, "cache_control": {"type": "ephemeral"}}]
    headers = {"x-api-key": "made-up", "anthropic-version": "2023-06-01", "x-claude-code-session-id": "s1"}
    headers["content-type"] = "application/json"
    with serve(Simulator(quota=Quota(five_hour=0.93))) as api, Daemon(api.url, config=config) as daemon:
        urlopen(Request(f"{daemon.url}/v1/messages", json.dumps(body).encode(), headers)).read()
        assert daemon.stop() == 0
    shown = status({"session_id": "s1"})
    assert re.fullmatch(r"! past 90% \| 5h 93% .* 7d 34% .* cache 5m, \dm left \| hit 0% \| ctx 8k", shown)


def test_a_window_of_another_account_does_not_replace_the_sessions_own():
    save("quota-status/account.json", {"five_hour": {"pct": 97, "resets_at": later(200)}})
    own = {"five_hour": {"used_percentage": 5, "resets_at": later(50)}}
    assert status({"rate_limits": own}) == "5h 5% (50m)"
