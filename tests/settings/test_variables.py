import msgspec
import pytest

from cachefixd.base.errors import UserError
from cachefixd.settings import keys, variables
from cachefixd.settings.load import load
from tests.support.daemon import write_config

MICROCOMPACT, BREAKPOINT = "microcompact-stability", "messages-cache-breakpoint"


def options(extension, **environ):
    settings = load({variables.PREFIX + name: value for name, value in environ.items()})
    return msgspec.structs.asdict(settings.options(extension))


@pytest.mark.parametrize(
    ("environ", "extension", "expected"),
    [
        ({"READ_DEDUPE": "1"}, "read-dedupe", {"enabled": True}),
        ({"READ_DEDUPE": "On"}, "read-dedupe", {"enabled": True}),
        ({"STRIP_TOTAL_TOKENS": "0"}, "standalone-reminder-strip", {"enabled": False}),
        ({"SKIP_RELOCATE": "1"}, "block-relocation", {"enabled": False}),
        ({"STRIP_GIT_STATUS": "1"}, "git-status-strip", {"enabled": True}),
        (
            {"OUTPUT_EFFICIENCY_REPLACEMENT": "0"},
            "output-efficiency-rewrite",
            {"enabled": True, "replacement": "0"},
        ),
        ({"NORMALIZE_MICROCOMPACT": "1"}, MICROCOMPACT, {"enabled": True, "normalize": True}),
        ({"DUMP_MICROCOMPACT": "/d"}, MICROCOMPACT, {"enabled": True, "normalize": False, "dump": "/d"}),
        ({"DUMP_MICROCOMPACT": "/d", "NORMALIZE_MICROCOMPACT": "1"}, MICROCOMPACT, {"normalize": True}),
        ({"DUMP_MICROCOMPACT": "/d", "NORMALIZE_MICROCOMPACT": "0"}, MICROCOMPACT, {"enabled": True}),
        (
            {"MICROCOMPACT_SENTINEL_PATTERN_10": "b", "MICROCOMPACT_SENTINEL_PATTERN_2": "a"},
            MICROCOMPACT,
            {"enabled": False, "patterns": ("a", "b")},
        ),
        ({"DUMP_MESSAGES_HEAD": "/d"}, BREAKPOINT, {"enabled": True, "inject": False}),
        ({"INJECT_MESSAGES_BREAKPOINT": "1", "DUMP_MESSAGES_HEAD": "/d"}, BREAKPOINT, {"inject": True}),
        ({"QUOTA_STATUS_TTL_DAYS": "0.5"}, "cache-telemetry", {"session_days": 0.5}),
        ({"USAGE_LOG": "/u"}, "usage-log", {"enabled": False, "path": "/u"}),
        ({"IMAGE_KEEP_LAST": "3"}, "image-strip", {"enabled": True, "keep_last": 3}),
        ({"IMAGE_MAX_DIM": "2000", "IMAGE_GUARD": "0"}, "image-strip", {"enabled": True, "max_dim": 2000}),
        ({"IMAGE_KEEP_LAST": "0"}, "image-strip", {"enabled": False}),
        ({"TTL_MAIN": "1H", "TTL_SUBAGENT": "none"}, "ttl-management", {"main": "1h", "subagent": "follow"}),
    ],
)
def test_variables_set_the_extensions_options(environ, extension, expected):
    assert options(extension, **environ).items() >= expected.items()


def test_a_dump_does_not_stop_an_extension_that_the_file_enabled():
    write_config(f"extensions.{MICROCOMPACT}.enabled = true")
    assert options(MICROCOMPACT, DUMP_MICROCOMPACT="/d")["normalize"]


def test_a_bad_pattern_names_its_variable():
    with pytest.raises(UserError, match=r"PATTERN_3.*not a regular expression"):
        options(MICROCOMPACT, MICROCOMPACT_SENTINEL_PATTERN_3="(")


def test_every_row_names_a_real_option():
    rows = variables.VARIABLES
    assert {row.setting for row in rows} <= set(keys.every_key())
