import json
import re
import time
from contextlib import closing

import pytest

from cachefixctl.claude_code.settings import settings_path
from cachefixd.accounting.calls import CallRecord
from cachefixd.accounting.recorder import RecordWriter
from cachefixd.api.usage import Usage
from cachefixd.base import paths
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


def record_a_conversation(gap, lifetime, auth="api-key"):
    """Forty calls on a prefix of 100,000 tokens, which grows by 10,000 a call when there are no pauses."""
    growth = 10_000 if gap <= 300 else 0
    with closing(RecordWriter(paths.state_dir())) as writer:
        for turn in range(40):
            size = 100_000 + growth * turn
            written = size if turn == 0 or gap > {"5m": 300, "1h": 3600}[lifetime] else growth
            usage = Usage(
                cache_read=size - written, cache_write=written, **{f"cache_write_{lifetime}": written}
            )
            writer.append(
                CallRecord(
                    started=time.time() - (40 - turn) * gap,
                    status=200,
                    auth=auth,
                    thread="main",
                    conversation="one",
                    model="claude-opus-4-7",
                    usage=usage,
                )
            )


def test_pauses_earn_the_advice_to_use_the_clients_one_hour_cache():
    record_a_conversation(gap=600, lifetime="5m")
    # 39 misses at $6.25 become reads at $0.50, and the first write costs $10: 22.425 - 0.375.
    assert re.search(r'estimated \$22\.05 .*39 pauses.*"promptCacheTtl": "1h"', found("advice"))
    write_settings({"promptCacheTtl": "1h"})
    assert "promptCacheTtl" not in found("advice")


def test_where_pings_bridged_the_pauses_an_hour_saves_only_the_pings():
    def record(started, thread, usage):
        names = {"auth": "api-key", "conversation": "one", "model": "claude-opus-4-7"}
        writer.append(CallRecord(started=started, status=200, thread=thread, usage=usage, **names))

    hit, miss = Usage(cache_read=100_000), Usage(cache_write=100_000, cache_write_5m=100_000)
    with closing(RecordWriter(paths.state_dir())) as writer:
        for turn in range(40):
            started = time.time() - (40 - turn) * 600
            for ping in range(2 if turn else 0):
                record(started - 330 + 270 * ping, "keep-alive", hit)
            record(started, "main", hit if turn else miss)
    # 78 pings at $0.05, less the first write's premium of $0.375.
    assert re.search(r"estimated \$3\.5[23] .*39 pauses", found("advice"))


def test_a_hook_variable_that_would_be_ignored_is_a_fault():
    write_settings({"env": {"CONTEXT_LIMIT": "150k"}})
    ctl("setup", "--no-proxy", "--hooks")
    assert "CONTEXT_LIMIT is '150k'" in found("fault")
    assert "CONTEXT_LIMIT is '150k'" in ctl("hooks", "status", status=1)


def test_one_hour_without_pauses_is_named_as_a_loss():
    record_a_conversation(gap=30, lifetime="1h")
    assert re.search(r'estimated \$1\.84 .*"promptCacheTtl": "5m"', found("advice"))


@pytest.mark.parametrize("use", [(30, "5m"), (600, "1h"), (7200, "5m"), (600, "5m", "subscription")])
def test_no_lifetime_is_advised_where_it_would_not_help(use):
    record_a_conversation(*use)
    assert "promptCacheTtl" not in found("advice")


def test_going_without_the_proxy_is_no_fault():
    ctl("setup", "--no-proxy")
    assert "without the proxy" in found("advice", status=0)
