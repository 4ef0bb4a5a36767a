import json
import subprocess

import pytest

from cachefixctl.claude_code.settings import settings_path
from cachefixctl.hooks import NAMES
from tests.install.support import ctl, files_under, read_settings, write_settings

THEIRS = {"type": "command", "command": "notify-send done"}


def lastro(script):
    return {"type": "command", "command": f'"/usr/bin/node" "/my src/lastro/hooks/{script}.js"'}


def with_lastro():
    return {
        "hooks": {
            "Stop": [{"hooks": [THEIRS]}, {"hooks": [lastro("batch-eviction")]}],
            "PostToolUse": [{"matcher": "Read", "hooks": [lastro("read-recovery")]}],
        }
    }


def installed(*options):
    return [
        name
        for name, files in json.loads(ctl("hooks", "status", "--json", *options))["hooks"].items()
        if files
    ]


def shell(command, handed):
    return subprocess.run(
        command, shell=True, input=json.dumps(handed), capture_output=True, text=True
    ).stdout


def test_hooks_come_and_go_among_other_peoples():
    original = write_settings({"hooks": {"Stop": [{"hooks": [THEIRS]}], "PreCompact": []}}).read_bytes()
    ctl("hooks", "install", "read-recovery")
    ctl("hooks", "install", "guard")
    assert installed() == ["guard", "read-recovery"]
    assert len(read_settings()["hooks"]["PostToolUse"]) == 1
    ctl("hooks", "install")
    assert "already" in ctl("hooks", "install")
    ctl("hooks", "uninstall", "canary")
    assert installed() == [name for name in NAMES if name != "canary"]
    assert read_settings()["hooks"]["Stop"][0] == {"hooks": [THEIRS]}
    ctl("hooks", "uninstall")
    assert settings_path().read_bytes() == original


def test_the_installed_command_answers():
    ctl("hooks", "install", "canary")
    command = read_settings()["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    answer = shell(command, {"hook_event_name": "SessionStart", "source": "startup", "session_id": "a"})
    assert json.loads(answer)["hookSpecificOutput"]["additionalContext"]


def test_a_hook_added_to_our_group_survives():
    ctl("hooks", "install")
    settings = read_settings()
    settings["hooks"]["Stop"][0]["hooks"].append(THEIRS)
    write_settings(settings)
    ctl("hooks", "uninstall")
    assert read_settings() == {"hooks": {"Stop": [{"hooks": [THEIRS]}]}}


@pytest.mark.parametrize("command", [("hooks", "install"), ("setup", "--no-proxy", "--hooks")])
def test_lastro_is_replaced_only_with_consent_and_comes_back(home, command):
    original = write_settings(with_lastro()).read_bytes()
    before = files_under(home)
    ctl(*command, "--dry-run")
    ctl(*command, answer="n\n", status=1)
    assert files_under(home) == before
    ctl(*command, answer="y\n")
    assert "lastro" not in settings_path().read_text()
    ctl("hooks", "uninstall", "read-recovery")
    assert "read-recovery.js" in settings_path().read_text()
    assert "batch-eviction.js" not in settings_path().read_text()
    ctl("setup", "--undo")
    assert settings_path().read_bytes() == original


def test_lastro_stays_where_nothing_of_ours_does_its_job():
    write_settings(with_lastro())
    ctl("hooks", "install", "guard")
    assert settings_path().read_text().count("lastro") == 2


def test_projects_have_their_own_and_undo_finds_them(home):
    project = home / "my project"
    project.mkdir()
    ctl("hooks", "install", "guard", "--project", str(project))
    ctl("hooks", "install", "canary", "--project")
    assert installed("--project", str(project)) == ["guard"]
    assert installed() == ["canary"]
    assert not settings_path().exists()
    ctl("setup", "--undo")
    assert files_under(project) == files_under(home / "project") == {}


def test_a_projects_broken_file_does_not_hold_up_undo(home):
    ctl("setup", "--no-proxy")
    ctl("hooks", "install", "--project")
    broken = write_settings(b"<<<<<<< HEAD", settings_path(home / "project"))
    assert str(broken) in ctl("setup", "--undo", status=1)
    assert not settings_path().exists()


def test_hooks_that_would_fire_twice_are_named(home):
    write_settings(with_lastro(), settings_path(home / "project"))
    assert "Lastro's batch-eviction" in ctl("hooks", "install", "handoff")
    write_settings({}, settings_path(home / "project"))
    assert "handoff will fire twice" in ctl("hooks", "install", "--project")
    assert "fire twice" in ctl("hooks", "status", status=1)


def test_a_moved_installation_is_named_and_repaired():
    write_settings({"hooks": {"Stop": [{"hooks": [{"command": "'/old venv/cachefixctl' hook handoff"}]}]}})
    said = ctl("hooks", "status", status=1)
    assert "/old venv/cachefixctl, which is gone. Run `cachefixctl hooks install handoff`" in said
    ctl("setup", "--no-proxy")
    assert installed() == ["handoff"]


def test_no_proxy_installs_just_the_status_line():
    said = ctl("setup", "--no-proxy")
    assert "cachefixctl hooks install guard handoff" in said
    assert "canary" not in said
    assert list(read_settings()) == ["statusLine"]
    assert shell(read_settings()["statusLine"]["command"], {}).strip()


def test_the_users_status_line_stays_and_can_be_chained():
    ctl("setup", "--no-proxy")
    handed = {"context_window": {"current_usage": {"input_tokens": 5, "cache_read_input_tokens": 50_000}}}
    ours = shell(read_settings()["statusLine"]["command"], handed)
    theirs = {"statusLine": {"type": "command", "command": "grep -c 'context_window' # it's mine"}}
    write_settings(theirs)
    chained = next(line for line in ctl("setup", "--no-proxy").splitlines() if "input=" in line)
    assert read_settings() == theirs
    assert shell(chained, handed) == f"1\n{ours}"
    ctl("setup", "--undo")
    assert read_settings() == theirs


def test_the_status_line_refreshes_also_after_an_upgrade():
    ctl("setup", "--no-proxy")
    line = read_settings()["statusLine"]
    assert line.pop("refreshInterval") == 5
    write_settings({"statusLine": line})
    assert "no refreshInterval" in ctl("doctor")
    ctl("setup", "--no-proxy")
    assert read_settings()["statusLine"]["refreshInterval"] == 5
    write_settings({"statusLine": line | {"refreshInterval": 60}})
    ctl("setup", "--no-proxy")
    assert read_settings()["statusLine"]["refreshInterval"] == 60


def test_hooks_of_an_older_release_are_named_and_brought_up_to_date():
    ctl("hooks", "install", "expiry")
    settings = read_settings()
    settings["hooks"]["SessionStart"][0]["matcher"] = "resume"
    write_settings(settings)
    for said in (ctl("doctor"), ctl("hooks", "status")):
        assert "fork" in said
        assert "`cachefixctl hooks install expiry`" in said
    ctl("setup", "--no-proxy")
    assert "fork" not in ctl("doctor")
