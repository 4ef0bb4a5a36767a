"""The real client obeys what `setup` writes and what `run` passes."""

import os

import pytest

from cachefixctl.claude_code.routing import SWITCHES
from cachefixctl.claude_code.settings import Chain
from cachefixctl.daemon import client as control
from tests.client.harness import VERSIONS
from tests.install.conftest import manager, port  # noqa: F401
from tests.install.support import web_server, write_settings
from tests.support.daemon import CACHEFIXCTL, ctl

pytestmark = pytest.mark.usefixtures("manager")


def forwarded():
    return control.get("/status")["server"]["requests"]


@pytest.mark.parametrize("version", VERSIONS)
def test_setup_routes_the_client_past_its_own_proxy_and_undo_frees_it(client, server, api, version):
    del os.environ["CACHE_FIX_PROXY_UPSTREAM"], client.env["ANTHROPIC_BASE_URL"]
    with web_server() as corporate:
        proxy = {"HTTPS_PROXY": corporate.url, "NO_PROXY": "localhost"}
        client.configure(env={"ANTHROPIC_BASE_URL": server.url.replace("127.0.0.1", "localhost"), **proxy})
        ctl("setup", "--yes", "--hooks")
        before = forwarded()
        client.run("Look around", [client.read("a.py")])
        assert forwarded() - before >= len(api.log) >= 2
        assert "ctx ok" in api.log[-1].view.text  # the canary hook ran

        ctl("setup", "--undo", "--yes")
        client.run("Look again")
        assert "ctx ok" not in api.log[-1].view.text
    assert not api.rejections


@pytest.mark.parametrize("version", VERSIONS)
def test_run_wins_over_a_base_url_in_settings(client, server, api, version, monkeypatch):
    client.env["CACHE_FIX_PROXY_UPSTREAM"] = server.url
    direct = client.command
    monkeypatch.setattr(client, "command", lambda *words: [CACHEFIXCTL, "run", "--", *direct(*words)])
    with web_server() as bypassed:
        client.configure(env={"ANTHROPIC_BASE_URL": bypassed.url})
        client.run("Look around", [client.read("a.py")])
    assert bypassed.seen == ["/health"]  # `run` asking whether it is a cache proxy
    assert "compute('a.py'" in api.log[-1].view.text


def test_the_switches_restore_what_a_base_url_turns_off(client, api):
    def restored():
        client.run("Hello")
        sent = api.log[-1]
        streaming = any(tool.get("eager_input_streaming") for tool in sent.json["tools"])
        return streaming, "x-claude-code-request-class" in sent.headers

    assert restored() == (False, False)
    client.configure(env=SWITCHES)
    assert restored() == (True, True)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_the_client_ranks_its_settings_files_as_we_do(client, api, version):
    root = client.project
    client.write("src/main.py", "")
    client.project = root / "src"
    for number, folder, name in (
        (5, client.config, "settings.json"),
        (6, client.project / ".claude", "settings.json"),
        (7, client.project / ".claude", "settings.local.json"),
        (8, root / ".claude", "settings.local.json"),
    ):
        write_settings({"model": f"claude-opus-4-{number}"}, folder / name)
        client.run("Hello")
        assert api.log[-1].json["model"] == Chain.read(client.project).value("model")
