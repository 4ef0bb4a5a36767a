import json
import os
import subprocess
import time

import pytest
from click.testing import CliRunner

from cachefixctl.claude_code.settings import settings_path
from cachefixctl.cli import cli
from cachefixd.base import paths
from tests.context.sessions import report, run
from tests.install.support import ctl, write_settings
from tests.ledger import rows
from tests.support import needs
from tests.tune.histories import DAY, changes, save_history, settings, tune
from tests.tune.test_plan import doctor, use_the_daemon

LAYOUTS = [
    None,
    b"{}",
    b'{"model":"opus","permissions":{"allow":["Read"],"deny":[]}}',
    b'\xef\xbb\xbf{\r\n\t"skillOverrides": { },\r\n\t"enableWorkflows": true\r\n}\r\n',
]


@pytest.fixture(autouse=True)
def history(home):
    save_history(home)


@pytest.mark.parametrize("original", LAYOUTS)
@pytest.mark.parametrize("first", [(), ("tools",)])
def test_undo_restores_the_file_byte_for_byte(original, first):
    if original:
        settings_path().write_bytes(original)
    tune("--apply", "--yes")
    assert settings()["enableWorkflows"] is False
    assert settings()["permissions"]["deny"] == ["mcp__tracker", "ListAgents"]
    assert not changes()
    tune("--undo", *first)
    tune("--undo")
    assert (settings_path().read_bytes() if settings_path().exists() else None) == original
    assert not list(paths.state_dir().glob("tune.*")) and not list(paths.state_dir().glob("setup.*"))


def test_it_goes_together_with_set_up():
    ctl("setup", "--no-proxy")
    settings_path().write_text(json.dumps(settings() | {"theme": "dark"}))
    original = settings_path().read_bytes()
    tune("--apply", "--yes")
    tune("--undo")
    assert settings_path().read_bytes() == original
    tune("--apply", "--yes")
    ctl("setup", "--undo", "--yes")
    assert settings()["enableWorkflows"] is False
    tune("--undo")
    assert settings() == {"theme": "dark"}


def test_undo_keeps_later_edits():
    tune("--apply", "--yes")
    edited = settings() | {"enableWorkflows": True, "theme": "dark"}
    edited["permissions"]["deny"].append("WebFetch")
    write_settings(edited)
    assert "You have changed workflows" in tune("--undo")
    assert settings() == {"enableWorkflows": True, "theme": "dark", "permissions": {"deny": ["WebFetch"]}}


def test_a_change_that_was_reverted_by_hand_is_not_followed_up_or_counted_twice():
    predicted = changes()["workflows"]["low"]
    for _ in range(2):
        tune("--apply", "--yes", "workflows")
        assert report("tune")["receipts"][0]["predicted_low"] == pytest.approx(predicted, abs=1e-5)
        write_settings({})
        assert not report("tune")["receipts"]


def test_one_change_is_applied_or_undone_by_name():
    tune("--apply", "--yes", "main-model", "workflows")
    assert settings() == {"enableWorkflows": False, "model": "sonnet"}
    tune("--undo", "workflows")
    assert settings() == {"model": "sonnet"}
    assert "Those that were: main-model" in tune("--undo", "window", status=1)
    assert "no change called 'nope'" in tune("--apply", "nope", status=1)


def test_each_change_is_asked_about():
    assert CliRunner().invoke(cli, ["tune", "--apply"], input="y\nn\n").exit_code == 1
    assert not settings_path().exists()
    assert CliRunner().invoke(cli, ["tune", "--apply"], input="n\nn\ny\nn\n").exit_code == 0
    assert settings() == {"enableWorkflows": False}


def test_a_dry_run_changes_nothing():
    assert '+ "enableWorkflows": false' in tune("--apply", "--dry-run")
    assert not settings_path().exists()
    tune("--apply", "--yes")
    assert '- "enableWorkflows": false' in tune("--undo", "--dry-run")
    assert settings()["enableWorkflows"] is False


def test_a_read_only_file_is_refused_before_any_question():
    write_settings({})
    settings_path().chmod(0o444)
    assert tune("--apply", status=1).startswith(f"Error: {settings_path().resolve()} is read-only")
    assert "enableWorkflows" in tune("--dry-run") and settings() == {}


def test_a_tracked_file_is_left_alone(home):
    needs.program("git")
    (home / "dotfiles").mkdir()
    (home / "dotfiles/claude.json").write_text("{}")
    settings_path().symlink_to(home / "dotfiles/claude.json")
    for arguments in (["init"], ["add", "."]):
        subprocess.run(["git", *arguments], cwd=home / "dotfiles", check=True, capture_output=True)
    assert "tracked by git" in tune("--apply", "--yes", status=1)
    assert settings() == {}


def test_a_projects_plan_goes_into_its_local_settings(home):
    project = home / "shop"
    project.mkdir()
    assert "not one project" in tune("--apply", "--yes", "--project", "work-shop", status=1)
    save_history(home, first_day=20, each=lambda s, day: [r.update(cwd=str(project)) for r in s.rows])
    assert "not one project" in tune("--apply", "--yes", "--project", home, status=1)
    tune("--apply", "--yes", "--project", project)
    assert not settings_path().exists()
    assert [path.name for path in project.glob(".claude/*")] == ["settings.local.json"]
    assert not changes("--project", project)
    tune("--undo")
    assert not list(project.glob(".claude/*"))


def test_a_change_to_the_tools_waits_for_open_sessions(home):
    (home / ".claude/sessions").mkdir()
    registration = {"pid": os.getpid(), "sessionId": "s19", "startedAt": time.time() * 1000}
    (home / ".claude/sessions/1.json").write_text(json.dumps(registration))
    # 35k tokens at $6.25 instead of $0.50.
    assert (
        "waits: 1 open session may miss the cache and lose earlier thinking, once, for up to $0.20"
        in tune("--apply", "--yes")
    )
    assert set(settings()) == {"skillOverrides"}
    tune("--apply", "--yes", "--now")
    assert settings()["enableWorkflows"] is False
    assert "1 open session" in tune("--undo", status=1)
    tune("--undo", "--yes")
    assert not settings_path().exists()


def test_an_extension_is_enabled_and_taken_back():
    use_the_daemon()
    tune("--apply", "--yes", "tool-defer")
    assert "enabled = true" in paths.config_file().read_text()
    tune("--undo")
    assert "enabled" not in paths.config_file().read_text()


def test_doctor_lists_what_is_switched_off():
    tune("--apply", "--yes")
    assert "mcp__tracker, ListAgents, workflows." in doctor()
    assert "deploy, review." in doctor()
    assert run("doctor").exit_code == 0


def test_a_newer_receipt_stops_all_edits():
    paths.state_dir().mkdir(parents=True, exist_ok=True)
    (paths.state_dir() / "tune.json").write_text('{"version": 2}')
    assert "newer cachefix" in tune("--apply", "--yes", status=1)
    assert not settings_path().exists()
    assert run("ledger").exit_code == 0


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        ({"count": 9, "fixed": 8_000}, "too-early"),
        ({"count": 10, "fixed": 8_000}, "better"),
        ({"count": 10, "fixed": 8_000, "calls": 30}, "worse"),
    ],
)
def test_the_prediction_is_shown_beside_the_bill(home, monkeypatch, later, verdict):
    predicted = report("tune")["total"]["low"]
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: rows.START + 20 * DAY)
        tune("--apply", "--yes")
    save_history(home, first_day=21, **later)
    (receipt,) = report("tune")["receipts"]
    assert [receipt] == report("ledger")["receipts"]
    assert receipt["verdict"] == verdict
    assert receipt["predicted_low"] == pytest.approx(predicted, abs=1e-4)
    assert (receipt["before"]["prompts"], receipt["before"]["calls"]) == (20, 120)
    assert receipt["before"]["usd"] == pytest.approx(
        report("ledger", "--until", "2026-11-22")["totals"]["usd"]
    )
    page = run("ledger", "--html", "-").stdout
    for text in (tune(), " ".join(run("ledger").output.split()), " ".join(page.split())):
        assert ("It got worse. `cachefixctl tune --undo`" in text) == (verdict == "worse")
    if verdict == "worse":  # although each call is cheaper
        assert receipt["per_call"]["high"] < 0 < receipt["per_prompt"]["low"]
