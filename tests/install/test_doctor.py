import json

from cachefixctl.claude_code.settings import settings_path
from tests.install.support import NODE_HEALTH, ctl, read_settings, web_server, write_settings
from tests.support import daemon


def found(level, status=1):
    findings = json.loads(ctl("doctor", "--json", status=status))["findings"]
    return "\n".join(f"{each['message']} {each['fix']}" for each in findings if each["level"] == level)


def test_each_broken_link_is_named_with_its_fix(home, manager, gateway, monkeypatch):
    assert "cachefixctl setup" in found("fault")
    ctl("setup", "--yes", "--hooks")
    assert ctl("doctor").startswith("No faults.")
    assert "ENABLE_TOOL_SEARCH=true" in found("advice", status=0)

    with monkeypatch.context() as patch:
        patch.setenv("CACHE_FIX_HOT_RELOAD", "1")
        patch.setenv("CACHE_FIX_DEBUG", "1")
        assert "ignores CACHE_FIX_HOT_RELOAD" in found("advice", status=0)
        assert "does not see this shell's CACHE_FIX_DEBUG" in found("advice", status=0)
        patch.setenv("HTTPS_PROXY", "http://proxy.test")
        assert "NO_PROXY" in found("fault")
        patch.setattr("cachefixctl.doctor.daemon.__version__", "99")
        assert "service restart" in found("fault")

    for outranking in (settings_path(home / "project"), home / "managed-settings.json"):
        write_settings({"env": {"ANTHROPIC_BASE_URL": "https://me:hunter2@other.test"}}, outranking)
        assert f"goes to https://***@other.test, by {outranking}" in found("fault")
        outranking.unlink()

    write_settings(read_settings() | {"disableAllHooks": True})
    assert "disableAllHooks" in found("fault")

    gateway.shutdown()
    gateway.server_close()
    assert "cannot reach its upstream" in found("fault")

    ctl("service", "stop")
    assert "not running. Run `cachefixctl service start`" in found("fault")


def test_bad_files_are_each_named_once():
    daemon.write_config("[proxy]\nprot = 1")
    write_settings(b"{")
    faults = found("fault")
    assert faults.count("proxy.prot") == faults.count("settings.json") == 1


def test_the_node_proxy_is_recognised(port):
    with web_server(NODE_HEALTH, port):
        assert "Node proxy is running" in found("fault")


def test_a_hook_variable_that_would_be_ignored_is_a_fault():
    write_settings({"env": {"CONTEXT_LIMIT": "150k"}})
    ctl("setup", "--no-proxy", "--hooks")
    assert "CONTEXT_LIMIT is '150k'" in found("fault")
    assert "CONTEXT_LIMIT is '150k'" in ctl("hooks", "status", status=1)


def test_going_without_the_proxy_is_no_fault():
    ctl("setup", "--no-proxy")
    assert "without the proxy" in found("advice", status=0)
