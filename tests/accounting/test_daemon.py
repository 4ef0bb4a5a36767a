import json

from cachefixd.base import paths
from tests.app.upstream import ask, quota, serving
from tests.support.daemon import Daemon, wait_until

CONFIG = "[extensions.overage-warning]\nenabled = true\n[extensions.usage-log]\nenabled = true"


def rows(name):
    path = paths.claude_dir() / name
    return path.read_text().splitlines() if path.exists() else []


def test_calls_reach_every_file_and_outlive_the_daemon():
    with serving() as upstream, Daemon(upstream.url, config=CONFIG) as daemon:
        upstream.headers = quota(0.93, "allowed_warning")
        for count in (1, 2):
            ask(daemon.port, headers={"x-claude-code-session-id": "s1"})
            wait_until(lambda count=count: len(rows("usage.jsonl")) == count, "the usage row")
            daemon.wait_for_log("Q5h=93% Q7d=10% (surpassed 0.9)")
            wait_until(lambda: rows("overage-warnings.jsonl") and rows("quota-status/sessions/s1.json"))
            daemon.kill_and_restart()
        assert "past 90% of the five-hour limit" in daemon.ctl("status", check=False).stdout
    assert len(rows("overage-warnings.jsonl")) == 1
    assert json.loads("".join(rows("quota-status/account.json")))["five_hour"]["pct"] == 93
    assert daemon.json("cost")["totals"]["cache_read"] == 18_000
