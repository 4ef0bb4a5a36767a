import signal

import pytest

from cachefixd.base import paths
from tests.app.upstream import ask
from tests.support.daemon import Daemon, write_config


def from_file(upstream, more=""):
    config = f'[proxy]\nupstream = "{upstream.url}/first"\n{more}'
    return Daemon(env={"CACHE_FIX_PROXY_UPSTREAM": None}, config=config), config


def path_taken(daemon, upstream):
    ask(daemon.port)
    return upstream.seen[-1][1]


def test_sighup_applies_a_good_file_and_outlasts_bad_ones(upstream):
    daemon, config = from_file(upstream)
    with daemon:
        config = config.replace("first", "second")
        write_config(config)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("Settings reloaded")
        assert path_taken(daemon, upstream) == "/second/v1/messages"

        for fault, named in [("prot = 1", "proxy.port"), ('ca_file = "/nowhere.pem"', "proxy.ca_file")]:
            write_config(config.replace("second", "third") + fault)
            refused = daemon.ctl("reload", check=False)
            assert refused.returncode == 1
            assert named in refused.stderr
            assert path_taken(daemon, upstream) == "/second/v1/messages"
            assert named in daemon.ctl("status", check=False).stdout

        write_config(config)
        daemon.ctl("reload")
        assert daemon.json("status")["config_error"] is None


def test_a_restart_outlasts_a_bad_file_unless_the_upstream_is_in_doubt(upstream):
    daemon, config = from_file(upstream)
    with daemon:
        write_config(config + "[broken")
        daemon.kill_and_restart()
        assert path_taken(daemon, upstream) == "/first/v1/messages"
        assert "not valid TOML" in daemon.json("status")["config_error"]

        write_config(config + 'ca_file = "/nowhere.pem"')
        daemon.kill_and_restart()
        assert "proxy.ca_file" in daemon.json("status")["config_error"]

        write_config(config.replace("first", "gateway") + "[broken")
        with pytest.raises(AssertionError, match=r"cannot start.*not valid TOML"):
            daemon.kill_and_restart()


def test_a_bad_file_with_no_good_past_is_refused():
    with pytest.raises(AssertionError, match=r"cannot start.*Did you mean proxy\.upstream"):
        Daemon(config='[proxy]\nupstraem = "http://127.0.0.1:1"').start()


def test_a_proxy_password_is_neither_copied_nor_shown(upstream):
    daemon, _ = from_file(upstream, 'https_proxy = "http://me:hunter2@127.0.0.1:1"')
    with daemon:
        shown = [
            daemon.ctl(*each).stdout for each in (["config"], ["config", "--json"], ["status", "--json"])
        ]
        kept = [each.read_text("latin-1") for each in paths.state_dir().rglob("*") if each.is_file()]
        assert "***@127.0.0.1:1" in shown[0]
        assert "hunter2" not in "".join([*shown, *kept, daemon.stderr])
