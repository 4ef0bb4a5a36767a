"""Jumps of the clock. The daemon sweeps when it starts, so each restart is a sweep."""

import pytest

from cachefixctl.daemon import client
from cachefixd.base import paths
from cachefixd.journal.database import Journal
from cachefixd.journal.index import RequestIndex
from tests.faults.support import edited_chat, journal_fault, pointers, settle
from tests.pipeline import drifts

YEAR = 365


@pytest.mark.parametrize("jumps", [(YEAR, 0), (-YEAR, 0), (-50 * YEAR, 50 * YEAR, 0)], ids=str)
def test_jumps_cost_no_conversation_its_edits(api, machine, machine_daemon, jumps):
    idle, busy = edited_chat(machine_daemon), edited_chat(machine_daemon)
    for number, days in enumerate(jumps, 2):
        machine.set_clock(days)
        drifts.git_state(busy, number)
        busy.ask(f"Task {number}: a.py")
        machine_daemon.stop()
        machine_daemon.start()
    for chat, expected in ((idle, 1), (busy, 1 + len(jumps))):
        chat.ask("Task 9")
        assert pointers(api) == expected
    assert not journal_fault()
    assert not api.misses


def test_what_was_said_while_the_clock_was_behind_is_not_old(api, machine, machine_daemon):
    settle()
    machine.set_clock(-YEAR)
    chat = edited_chat(machine_daemon)
    machine_daemon.stop()
    machine.set_clock(0)
    machine_daemon.start()
    chat.ask("Task 2")
    assert pointers(api) == 1
    assert not api.misses


def test_what_was_said_while_the_clock_was_ahead_is_still_swept(machine, machine_daemon):
    machine.set_clock(YEAR)
    edited_chat(machine_daemon)
    kept = []
    for days in (0, 6, 12, 18, 24, 30, 36):
        machine_daemon.stop()
        kept.append(len(Journal(paths.state_dir()).latest(9)))
        machine.set_clock(days)
        machine_daemon.start()
    machine_daemon.stop()
    assert kept == [1] * 7
    machine_daemon.start()
    assert client.get("/conversations") == []


def test_daemons_whose_clock_is_behind_give_out_different_ids(rig, monkeypatch):
    rig.chat().ask("Task 1")
    rig.settle()
    monkeypatch.setattr("time.time_ns", lambda: 1)
    indexes = [RequestIndex(rig.engine.pipeline.journal) for _ in range(2)]
    assert len({index.next_id() for index in indexes for _ in range(5)}) == 10
