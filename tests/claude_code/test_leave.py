import json
import os
import time

import pytest

from cachefixd.base import paths
from tests.install.support import ctl, files_under, write_settings

SESSION = "abcd1234-0000-4000-8000-000000000000"
TEXT = {"type": "text", "text": "half a pair: \ud83d, é"}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
USER_LINE = b'{"type": "user",  "message": {"content": "about \\"thinking\\""}, "k": "thinking"}\r\n'
TORN_LINE = b'{"type":"assistant","message":{"content":[{"type":"thinking"'


def reply(*blocks):
    return {"type": "assistant", "uuid": "u", "message": {"content": list(blocks), "usage": {"n": 1}}}


def line(row):
    return json.dumps(row).encode() + b"\n"


@pytest.fixture
def transcript():
    rows = line(reply(THINKING)) + line(reply({"type": "redacted_thinking", "data": "x"}, TEXT))
    path = write_settings(USER_LINE + rows + TORN_LINE, paths.claude_dir() / f"projects/-p/{SESSION}.jsonl")
    os.utime(path, (1000, 1000))
    return path


def test_only_the_thinking_goes_and_no_backup_is_overwritten(home, transcript):
    agent = write_settings(line(reply(THINKING)), transcript.with_suffix("") / "subagents/agent-1.jsonl")
    original, before = transcript.read_bytes(), files_under(home)
    assert "Would remove 3 thinking blocks" in ctl("leave", "ABCD", "--dry-run")
    assert files_under(home) == before

    ctl("leave", "abcd")
    first, *replies, last = transcript.read_bytes().splitlines(keepends=True)
    assert (first, last) == (USER_LINE, TORN_LINE)
    assert list(map(json.loads, replies)) == [reply(), reply(TEXT)]
    assert json.loads(agent.read_bytes()) == reply()
    assert transcript.stat().st_mtime == 1000
    assert "needs no change" in ctl("leave", SESSION)

    transcript.write_bytes(line(reply(THINKING)))
    (again,) = json.loads(ctl("leave", SESSION, "--json"))["files"]
    assert again["backup"].endswith(".before-cachefix.2")
    assert transcript.with_name(f"{transcript.name}.before-cachefix").read_bytes() == original


def test_a_running_session_is_refused_but_a_reused_process_id_is_not(transcript):
    def register(started):
        client = {"pid": os.getpid(), "sessionId": SESSION, "startedAt": started * 1000}
        write_settings(client, paths.claude_dir() / "sessions/1.json")

    register(time.time())
    assert "is open in Claude Code" in ctl("leave", SESSION, status=1)
    register(1000)
    assert "Removed 2" in ctl("leave", SESSION)


@pytest.mark.parametrize(
    ("name", "cause"), [("../*", "not a session"), ("ffff", "no session"), ("abcd", "2 ")]
)
def test_a_name_must_pick_one_session(transcript, name, cause):
    transcript.with_name("abcdef.jsonl").touch()
    assert cause in ctl("leave", name, status=1)
