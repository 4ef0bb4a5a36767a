import json
import os
import pty
import subprocess

import pytest

from tests.install.support import NODE_HEALTH, web_server, write_settings
from tests.support.daemon import CACHEFIXCTL, write_config


@pytest.fixture(params=["ab", "cache-test"])
def command(request, lab):
    return ["ab", lab.file] if request.param == "ab" else ["cache-test"]


def test_without_a_terminal_even_a_piped_yes_is_refused(lab, command):
    said = lab.ctl(*command, status=1).stderr
    assert "6 " in said and "Add --yes" in said
    assert not lab.launches


def test_a_dry_run_shows_the_plan_and_starts_nothing(lab, command):
    assert "nothing was spent" in lab.ctl(*command, "--dry-run", "--yes").stdout
    assert json.loads(lab.ctl(*command, "--dry-run", "--json").stdout)["plan"]
    assert not lab.launches and not list(lab.home.rglob("*.jsonl"))


def test_a_missing_client_is_named(lab, command):
    assert "--client" in lab.ctl(*command, "--yes", "--client", "no-such-program", status=1).stderr


@pytest.mark.parametrize(("answer", "runs"), [(b"y\n", 2), (b"n\n", 0), (b"\n", 0), (b"\x04", 0)])
def test_a_terminal_is_asked(lab, answer, runs):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [CACHEFIXCTL, "ab", lab.file, "--repetitions", "1"]
    done = subprocess.run(command, stdin=terminal, capture_output=True, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (len(lab.launches), done.returncode) == (runs, 0 if runs else 1)


@pytest.mark.parametrize(
    ("head", "arguments", "skipped"),
    [
        ("", [], 0),
        ("", ["--skip-permissions"], 2),
        ("skip_permissions = true", [], 2),
        ("arm = [{name = 'a'}, {name = 'b', arguments = ['--dangerously-skip-permissions']}]", [], 1),
    ],
)
def test_permissions_are_skipped_only_on_request_and_the_plan_says_so(lab, head, arguments, skipped):
    lab.write("say hello", head=head)
    assert ("are SKIPPED" if skipped else "are not skipped") in lab.ab(*arguments).stderr
    assert sum("--dangerously-skip-permissions" in each["arguments"] for each in lab.launches) == skipped


def test_the_plan_names_the_way_that_the_client_went_before_the_daemon(lab, port):
    del os.environ["CACHE_FIX_PROXY_UPSTREAM"]
    write_settings({"env": {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}})
    assert "direct   Claude Code → https://api.anthropic.com" in lab.ctl("cache-test", "--dry-run").stdout


def test_routes_that_cannot_be_told_apart_are_refused_before_any_spending(lab, home, monkeypatch):
    def refusal():
        return lab.ctl("cache-test", "--yes", status=1).stderr

    write_config("paused = true")
    assert "paused" in refusal()
    with web_server(NODE_HEALTH) as node:
        os.environ["CACHE_FIX_PROXY_UPSTREAM"] = node.url
        assert "itself a cache proxy" in refusal()
    write_settings({"env": {"ANTHROPIC_BASE_URL": node.url}}, home / "managed-settings.json")
    assert "nothing outranks" in refusal()
    os.environ["CLAUDE_CODE_USE_BEDROCK"] = "1"
    assert "CLAUDE_CODE_USE_BEDROCK" in refusal()
    assert not lab.launches
