"""Requests that are sent before they are planned. Doing so must change nothing but the time."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cachefixctl.daemon import client
from cachefixctl.simulator import Failure, Simulator, serve
from cachefixctl.simulator.conversation import Conversation, Refused, in_process, over_http, reader, reminder
from cachefixd.base import paths
from cachefixd.pipeline.pipeline import Pipeline
from tests.pipeline import drifts
from tests.support.daemon import Daemon
from tests.support.rig import Rig

BUDGET = "<total_tokens>900 tokens left</total_tokens>"


def sent_early(rig):
    return rig.engine.pipeline.counters["sent_early"]


def lengthen(chat):
    """A history of about 500 KB that the daemon has not seen."""
    for number in range(8):
        chat.say(f"Part {number}: " + "word " * 12_000)
        chat.messages.append({"role": "assistant", "content": [{"type": "text", "text": f"Noted {number}."}]})
    return chat


def many_blocks(chat, number):
    chat.ask([{"type": "text", "text": f"Task {number}, part {part}"} for part in range(25)])


def budget_in_prompt(chat, number):
    chat.ask([reminder(BUDGET), {"type": "text", "text": f"Task {number}"}])


def budget_as_message(chat, number):
    chat.say(f"Task {number}")
    chat.remind(BUDGET)
    chat.remind("This message carries the marker.")
    chat.step()


def rewound(chat, number):
    replies = [at for at, message in enumerate(chat.messages) if message["role"] == "assistant"]
    del chat.messages[replies[1] + 1 :]


def upstream_bodies(seed, home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    chance = random.Random(seed)
    changes = [
        *drifts.REPAIRED,
        *drifts.LET_THROUGH,
        *[many_blocks, budget_in_prompt, budget_as_message, rewound] * 4,
    ]
    with Rig() as rig:
        for number in range(4):
            chat = rig.chat(session_id=f"session-{number}")
            if number == 3:
                lengthen(chat)
            chat.ask(f"Task 0 of {number}: a.py")
            for step in range(1, 4):
                chance.choice(changes)(chat, step)
                chat.ask(f"Task {step}: b.py")
        assert not rig.engine.pipeline.counters["failures"]
        return [each.body for each in rig.api.log], sent_early(rig)


@pytest.mark.parametrize("seed", range(6))
def test_the_upstream_gets_the_same_bytes_as_when_every_request_is_planned_first(seed, home, monkeypatch):
    async def never(*_):
        return False

    quick, count = upstream_bodies(seed, home / "quick", monkeypatch)
    monkeypatch.setattr(Pipeline, "may_send_early", never)
    assert count >= 4
    assert (quick, 0) == upstream_bodies(seed, home / "planned", monkeypatch)


def test_a_checksum_in_the_attribution_block_may_change(rig):
    chat = rig.chat()
    for number in range(3):
        chat.system[0]["text"] = f"x-anthropic-billing-header: cc_version=2.1.117.037; cch=0000{number};"
        chat.ask(f"Task {number}")
    assert sent_early(rig) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"text":"Task', b'"text":"","text":"Task'),
        (b"Task", b"\\ud800 Task"),
        (b'"role":"assistant"', b'"role":7'),
        (b'"role":"assistant"', b'"role":"assistant"}]'),
        (b"Task 2", b"\xff"),
    ],
)
def test_odd_json_goes_as_it_came(rig, old, new):
    chat, bodies = Conversation(in_process(rig.api)), []
    for number in range(3):
        chat.say([{"type": "text", "text": f"Task {number}"}])
        bodies.append(chat.body().replace(old, new))
        chat.step()
    assert new in bodies[-1]
    for body in bodies:
        rig.transport(body, chat.headers())
        assert rig.last.body == body


def test_a_retry_keeps_the_edit_of_its_first_try(rig):
    chat = rig.chat()
    chat.ask("Task 1")
    chat.say([reminder(BUDGET), {"type": "text", "text": "Task 2"}])
    chat.send()
    rig.switch("content-strip", on=False)
    chat.send()
    assert [BUDGET.encode() in each.body for each in rig.api.log] == [False] * 3


def test_a_long_unknown_conversation_goes_early_and_is_on_record_when_its_reply_ends():
    api = Simulator(reader)
    with serve(api) as server, Daemon(server.url) as daemon:
        chat = lengthen(Conversation(over_http(daemon.url)))
        chat.ask("Task 1")
        assert client.get("/stats")["pipeline"]["counters"]["sent_early"] == 1
        daemon.kill_and_restart()
        drifts.git_state(chat, 1)
        chat.ask("Task 2")
    assert not api.misses


@pytest.mark.parametrize("restart", [False, True])
def test_a_long_fork_of_a_conversation_with_edits_gets_them(rig, restart):
    chat = lengthen(rig.chat())
    budget_in_prompt(chat, 1)
    for number in range(2, 6):
        chat.ask(f"Task {number}")
    drifts.git_state(chat, 1)
    if restart:
        rig.restart()
    chat.fork(session_id="fork").ask("Task 6")
    assert not any(BUDGET.encode() in each.body for each in rig.api.log)


def test_an_extension_that_needs_the_history_sees_it(rig):
    chat = rig.chat()
    chat.transport = in_process(rig.api)
    chat.ask("Task 1")
    chat.ask("Task 2: a.py")
    lengthen(chat)
    chat.say("Task 3: a.py")
    chat.step()
    rig.switch("read-dedupe")
    chat.transport = rig.transport
    chat.step()
    assert b"(unchanged" in rig.last.body


@pytest.mark.parametrize("status", [400, 529])
def test_an_error_is_relayed_and_the_conversation_goes_on(rig, status):
    chat = lengthen(rig.chat())
    chat.say("Task 1")
    rig.api.script = lambda request: Failure(status, "No.")
    with pytest.raises(Refused):
        chat.step()
    assert (sent_early(rig), len(rig.api.log)) == (1, 1)
    rig.api.script = reader
    chat.step()
    drifts.git_state(chat, 1)
    chat.ask("Task 2")
    assert not rig.api.misses


@pytest.mark.parametrize("met_midway", [False, True])
def test_records_of_format_1_are_ruled_out_only_if_their_opening_is_known(rig, met_midway):
    released = json.loads(Path(__file__).with_name("format-1.json").read_text())
    rig.__exit__()
    for path in paths.state_dir().glob("journal*"):
        path.unlink()
    with closing(sqlite3.connect(paths.state_dir() / "journal.sqlite3")) as db, db:
        db.executescript("\n".join(released["journal"]))
        if met_midway:
            db.execute("UPDATE requests SET parent = NULL")
    rig.configure(state={"keep_days": 1e6})
    rig.__enter__()
    lengthen(rig.chat()).ask("Task 1")
    assert sent_early(rig) == (not met_midway)
