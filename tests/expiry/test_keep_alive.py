import gc
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from cachefixctl.simulator.exchange import Bill
from cachefixctl.simulator.quota import Quota
from cachefixctl.views import stats
from cachefixd.accounting import budget
from cachefixd.accounting.calls import calls_since
from cachefixd.app.control import describe
from cachefixd.base import paths
from cachefixd.extensions.keep_alive import scheduler
from cachefixd.proxy.messages import Request, UpstreamError
from cachefixd.proxy.reports import Counters
from tests.expiry.timeline import Timeline


@pytest.fixture
def world():
    with Timeline(enable=["keep-alive"]) as world:
        yield world


def begin(world, terminal=None, **options):
    chat = (terminal or world.terminal()).chat(**options)
    chat.system[-1] = {"type": "text", "text": chat.session_id + chat.system[-1]["text"]}
    chat.ask("Read a.py")
    world.wait()
    return chat


def counters(world):
    return +world.extension("keep-alive").counters


def held(world):
    return sum(bool(warm.request) for warm in world.extension("keep-alive").scheduler.sessions.values())


def cost(exchanges):
    return Bill.of(exchanges).dollars


def test_pings_bridge_a_pause_and_read_exactly_what_was_sent(world):
    chat = begin(world)
    sent = world.last
    world.wait(minutes=20)
    assert [round(ping.started - sent.started) for ping in world.pings] == [270, 540, 810, 1080]
    for ping in world.pings:
        assert ping.json == sent.json | {"max_tokens": 0, "stream": False}
        assert (ping.usage.cache_read, ping.usage.cache_write) == (sent.usage.context, 0)
    chat.ask("I am back")
    assert not world.api.misses and not world.api.rejections and not world.insight().misses
    assert world.engine.pipeline.counters["requests"] == 3
    threads = [record.thread for record in calls_since(paths.state_dir(), 0)]
    assert threads == ["main"] * 2 + ["keep-alive"] * 4 + ["main"]


def test_spent_and_saved_add_up_to_the_change_in_the_bill():
    def play(**options):
        with Timeline(**options) as world:
            chat = begin(world)
            for minutes in (2, 4.7, 12, 20):
                world.wait(minutes=minutes)
                chat.ask("Read b.py")
            world.wait(minutes=600)
            return world.api.bill.dollars, counters(world)

    (direct, _), (kept, counted) = play(), play(enable=["keep-alive"])
    assert counted["pauses_bridged"] == 2
    net = (counted["saved_microdollars"] - counted["spent_microdollars"]) / 1e6
    assert net == pytest.approx(direct - kept, abs=1e-4)


def test_stats_shows_spent_against_saved(world):
    chat = begin(world)
    world.wait(minutes=12)
    chat.ask("I am back")
    world.settle()
    server = SimpleNamespace(in_flight=0, counters=Counters())
    report = describe.stats(SimpleNamespace(started=0, engine=world.engine, server=server))
    shown = "\n".join(stats.lines(report))
    saved = world.last.usage.cache_read * (5 - 0.2) / 1e6
    assert f"${cost(world.pings):.4f} spent, ${saved:.2f} saved" in shown and "microdollars" not in shown


def test_it_pings_the_edited_request_on_the_edited_schedule(world):
    world.switch("ttl-management", main="1h")
    chat = begin(world)
    world.wait(minutes=100)
    chat.ask("I am back")
    assert len(world.pings) == 1 and not world.api.misses


def test_a_busy_conversation_is_never_pinged(world):
    chat = begin(world)
    for _ in range(5):
        world.wait(minutes=4)
        chat.ask("Go on")
    assert not world.pings


def test_a_side_question_refreshes_the_entry_and_is_not_what_is_pinged(world):
    chat = begin(world)
    world.wait(minutes=4)
    aside = chat.fork(session_id=chat.session_id, extra_headers={"x-claude-code-request-class": "auxiliary"})
    aside.ask("By the way")
    world.wait(minutes=4)
    assert not world.pings
    world.wait(minutes=1)
    assert len(world.pings) == 1 and b"By the way" not in world.last.body


def test_desertion_costs_less_than_a_miss_and_is_learnt(world):
    counts = []
    for _ in range(8):
        before = len(world.pings)
        begin(world)
        first = world.last
        world.wait(minutes=300)
        assert cost(world.pings[before:]) < first.usage.context * (5 - 0.2) / 1e6
        counts.append(len(world.pings) - before)
    assert counts[0] > 3 and counts == sorted(counts, reverse=True) and counts[-1] <= 1
    assert not held(world)


def test_long_pauses_that_end_are_learnt(world):
    chat, hits = begin(world), []
    for _ in range(4):
        world.wait(minutes=70)
        chat.ask("Back from a meeting")
        hits.append(bool(world.last.usage.cache_read))
    assert (hits[0], hits[-1]) == (False, True)


@pytest.mark.parametrize(
    "options",
    [
        {"extra_headers": {"authorization": "Bearer sk-ant-oat01-made-up"}, "betas": None},
        {"extra_headers": {"authorization": "Bearer a-gateways-token"}},
        {"agent_id": "a1"},
        {"model": "claude-opus-9"},
        {
            "model": "claude-sonnet-4-5",
            "parameters": {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        },
    ],
    ids=["a subscription", "a bearer token", "a subagent", "an unpriced model", "a thinking budget"],
)
def test_never_pinged(world, options):
    if "betas" in options:
        options = options | {"betas": [*world.chat().betas, "oauth-2025-04-20"]}
    begin(world, **options)
    world.wait(minutes=30)
    assert len(world.api.log) == 2 and not held(world) and not world.extension("keep-alive").failure


def test_a_subscription_behind_a_gateways_key_is_never_pinged(world):
    world.api.quota = Quota()
    begin(world)
    assert not held(world)


def test_an_unknown_client_is_not_pinged(world):
    world.chat().ask("Hello")
    world.wait(minutes=30)
    assert counters(world) == {"stopped_client_unknown": 1}


def test_pings_stop_when_the_client_quits(world):
    begin(world, terminal := world.terminal())
    world.wait(minutes=6)
    terminal.running = False
    world.wait(scheduler.LOOK_SECONDS)
    assert not held(world)
    world.wait(minutes=30)
    assert len(world.pings) == 1


def test_clear_abandons_a_conversation_but_another_terminal_does_not(world):
    terminal = world.terminal()
    _, other, cleared = begin(world, terminal), begin(world), begin(world, terminal)
    world.wait(minutes=5)
    pinged = sorted(ping.headers["x-claude-code-session-id"] for ping in world.pings)
    assert pinged == sorted([other.session_id, cleared.session_id])


def test_compaction_abandons_a_conversation(world):
    chat = begin(world)
    chat.extra_headers["x-claude-code-request-class"] = "compaction"
    chat.ask("Sum up")
    world.wait(minutes=30)
    assert not world.pings


@pytest.mark.parametrize(("minutes", "pings"), [(3, 1), (4.9, 0), (600, 0), (-60, 0)])
def test_a_suspend_ends_the_pings_only_if_the_entry_may_be_gone(world, minutes, pings):
    begin(world)
    world.suspend(minutes=minutes)
    world.wait(minutes=2)
    assert len(world.pings) == held(world) == pings


def test_a_ping_that_writes_is_the_last_and_three_end_all_pings(world):
    for _ in range(5):
        begin(world)
        world.api._cache._entries.clear()
        world.wait(minutes=30)
    assert [bool(ping.usage.cache_write) for ping in world.pings] == [True] * 3
    assert counters(world)["spent_microdollars"] == pytest.approx(cost(world.pings) * 1e6, abs=3)


def test_a_refused_ping_is_the_last_and_free(world):
    begin(world)
    world.api._credential = "another key"
    world.wait(minutes=30)
    assert counters(world) == {"pings": 1, "stopped_ping_failed": 1} and not held(world)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_ping_without_an_answer_is_the_last(world, hangs):
    @asynccontextmanager
    async def send(request):
        await trio.sleep(1e9 * hangs)
        raise UpstreamError("lost the connection")
        yield

    begin(world)
    world.send = send
    world.wait(minutes=30)
    assert counters(world)["pings"] == counters(world)["stopped_ping_failed"] == 1


def test_the_cap_holds_across_restarts_and_a_ping_that_writes_and_ends_with_the_day(world):
    world.switch("keep-alive", daily_cap_usd=0.03)
    for _ in range(3):
        begin(world)
        world.wait(minutes=15)
        world.api._cache._entries.clear()
        world.wait(minutes=15)
        world.restart()
    today = len(world.pings)
    assert today and cost(world.pings) <= 0.03
    world.wait(minutes=24 * 60)
    begin(world)
    world.wait(minutes=5)
    assert len(world.pings) == today + 1


def test_without_a_place_to_keep_the_cap_nothing_is_sent(world):
    begin(world)
    (paths.state_dir() / budget.FILE_NAME).write_text("not a database " * 100)
    world.wait(minutes=30)
    assert not world.pings and "Move it away" in world.extension("keep-alive").failure


CHANGES = {
    "off": lambda world: world.switch("keep-alive", on=False),
    "paused": lambda world: world.configure(paused=True),
    "another upstream": lambda world: world.configure(proxy={"upstream": "http://127.0.0.1:1"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_key_is_let_go_at_once(world, change):
    key = f"sk-ant-api03-made-up-{change}"
    begin(world, extra_headers={"x-api-key": key})
    CHANGES[change](world)
    world.wait()
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is Request and key in str(each.headers)]
    world.wait(minutes=30)
    assert not world.pings
    assert not [file for file in paths.state_dir().iterdir() if key.encode() in file.read_bytes()]


def test_a_call_in_flight_when_the_upstream_changes_is_not_held(world):
    script = world.api.script

    def slow(request):
        world.api.clock.advance(1)
        world.settings["proxy"] = {"upstream": "http://127.0.0.1:1"}
        world.engine.configure(world._settings())
        return script(request)

    world.api.script = slow
    world.terminal().chat().ask("Hello")
    world.wait(minutes=30)
    assert not world.pings


def test_another_reload_disturbs_nothing(world):
    begin(world)
    world.switch("read-dedupe")
    world.wait(minutes=5)
    assert len(world.pings) == 1


def test_memory_is_bounded_and_the_newest_are_kept(world, monkeypatch):
    chats = [begin(world) for _ in range(scheduler.MAX_SESSIONS + 2)]
    assert held(world) == scheduler.MAX_SESSIONS
    monkeypatch.setattr(scheduler, "MAX_HELD_BYTES", len(world.last.body) * 2.5)
    chats.append(begin(world))
    world.wait(minutes=5)
    pinged = {json.loads(ping.json["metadata"]["user_id"])["session_id"] for ping in world.pings}
    assert pinged == {chat.session_id for chat in chats[-2:]}


def test_no_timer_runs_once_nothing_is_held(world):
    begin(world)
    world.wait(minutes=180)
    statistics = trio.from_thread.run_sync(trio.lowlevel.current_statistics, trio_token=world._token)
    assert statistics.seconds_to_next_deadline > 3600
