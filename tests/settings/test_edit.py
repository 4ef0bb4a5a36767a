from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cachefixd.base import paths
from cachefixd.base.errors import UserError
from cachefixd.settings.edit import set_values
from cachefixd.settings.load import load
from tests.support.daemon import write_config

FILE = "# mine\n[proxy]\nport = 9900  # free\n\n# about hooks\n[hooks]\ncanary = true\n"


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_an_edit_keeps_everything_else(saved):
    path = write_config(saved(FILE))
    set_values({("proxy", "port"): 9901, ("hooks", "language"): "pt"})
    assert path.read_bytes().decode() == saved(FILE.replace("9900", "9901") + 'language = "pt"\n')


@pytest.mark.parametrize(
    "text",
    [
        "",
        "proxy.port = 5\n",
        "proxy = { port = 5 }\n",
        "[proxy]\nport = 5",
        "[extensions]\ncache-telemetry.enabled = true\n",
        "extensions.cache-telemetry = { enabled = true }\nproxy.port = 5\n",
        "[prices.a]\ninput = 1\noutput = 1\n[proxy]\n[prices.b]\ninput = 1\noutput = 1\n",
    ],
)
def test_every_layout_can_be_edited_and_put_back(text):
    write_config(text)
    before = load({})
    changes = {
        ("proxy", "no_proxy"): "x",
        ("paused",): True,
        ("extensions", "cache-telemetry", "session_days"): 3,
        ("prices", "c.1"): {"input": 2, "output": 3},
    }
    set_values(changes)
    after = load({})
    assert (after.proxy.no_proxy, after.paused, after.proxy.port) == ("x", True, before.proxy.port)
    assert (after.options("cache-telemetry").session_days, after.prices["c.1"].output) == (3, 3)
    set_values(dict.fromkeys(changes))
    assert load({}) == before


def test_removing_a_key_keeps_the_comments_around_it():
    path = write_config(FILE)
    set_values({("proxy", "port"): None})
    assert load({}).proxy.port == 9801
    assert "# mine" in path.read_text()
    assert "# about hooks" in path.read_text()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text())
def test_any_text_comes_back_as_it_was_set(text):
    write_config(FILE)
    set_values({("hooks", "canary_name"): text})
    assert load({}).hooks.canary_name == text


@pytest.mark.parametrize(
    ("text", "changes"),
    [(FILE, {("proxy", "port"): -1}), (FILE, {("proxy", "prot"): 1}), ("[proxy", {("paused",): True})],
)
def test_nothing_invalid_is_written(text, changes):
    path = write_config(text)
    with pytest.raises(UserError):
        set_values(changes)
    assert path.read_text() == text


def test_a_dry_run_shows_the_change_without_secrets_and_writes_nothing():
    diff = set_values({("proxy", "https_proxy"): "http://me:secret@proxy"}, dry_run=True)
    assert '+https_proxy = "http://***@proxy"' in diff
    assert not paths.config_file().parent.exists()


def test_a_symlink_stays_one(home):
    target = write_config(FILE).rename(home / "dotfile.toml")
    paths.config_file().symlink_to(target)
    set_values({("paused",): True})
    assert paths.config_file().is_symlink()
    assert "paused = true" in target.read_text()


def test_edits_at_the_same_time_all_land():
    changes = [{("prices", f"m{number}"): {"input": 1, "output": 1}} for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(set_values, changes))
    assert len(load({}).prices) == 8
    assert paths.config_file().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("key", [("paused",), ("extensions", "read-dedupe", "enabled")])
def test_switching_back_and_forth_does_not_grow_the_file(key):
    path = write_config(FILE)
    texts = set()
    for _ in range(3):
        set_values({key: True})
        set_values({key: None})
        texts.add(path.read_text())
    assert len(texts) == 1
