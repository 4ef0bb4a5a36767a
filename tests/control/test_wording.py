"""What the commands tell a user, and how it fits a terminal."""

import json
import re

import pytest

from cachefixctl.term import layout
from cachefixctl.term.figures import dollars, span, tokens
from cachefixd.base import paths
from tests.support.daemon import Daemon, ctl, write_config


@pytest.mark.parametrize("group", [[], ["hooks"], ["config"], ["service"]])
def test_help_fits_80_columns_and_cuts_no_summary(group):
    shown = ctl(*group, "--help").stdout
    assert not re.search(r"\w\.\.\.$", shown, re.MULTILINE)
    assert max(map(len, shown.splitlines())) <= 80


def test_wrapping_keeps_a_quoted_command_whole():
    lines = layout.wrapped("Start it with `cachefixctl service start`, or not.", 30)
    assert lines == ["Start it with", "`cachefixctl service start`,", "or not."]


def test_figures():
    assert [*map(dollars, (None, 0, 0.0042, -1234.5))] == ["unpriced", "$0.00", "$0.0042", "-$1,234.50"]
    assert [*map(span, (-5, 59.9, 60, 11_100, 187_200))] == ["0s", "59s", "1m", "3h 05m", "2d 4h"]
    assert [*map(tokens, (950, -4200, 142_002, 999_600))] == ["950", "-4.2k", "142k", "1M"]


def test_disable_says_what_stays_only_where_something_does():
    assert "loses its earlier thinking" in ctl("disable", "read-dedupe").stdout
    assert "replayed" not in ctl("disable", "usage-log").stdout
    assert "captures" in ctl("disable", "request-capture").stdout


def test_config_shows_the_hooks_defaults_and_the_variable_that_overrules_one():
    paths.claude_dir().mkdir()
    (paths.claude_dir() / "settings.json").write_text(json.dumps({"env": {"CANARY": "0"}}))
    shown = ctl("config").stdout
    assert "hooks.context_limit = 200000\n" in shown
    assert "hooks.canary = true  # CANARY overrules this\n" in shown
    done = ctl("config", "set", "hooks.canary", "on")
    assert (done.stdout, done.stderr) == ("Set hooks.canary.\n", "Note: CANARY overrules hooks.canary.\n")


def test_config_names_an_edit_that_the_daemon_has_not_read():
    with Daemon():
        assert ctl("config").stderr == ""
        write_config("debug = true\n")
        assert "changed debug, so run `cachefixctl reload`" in ctl("config").stderr
        ctl("reload")
        assert ctl("config").stderr == ""
