"""`tune` with the real client: its settings must do what the plan says, and come off again."""

import json
import re
import uuid
from datetime import datetime, timedelta

from cachefixctl.simulator import text
from tests.client.terminal import interactive
from tests.client.test_tool_defer import RARE, loaded_bytes, main_thread
from tests.context.sessions import Session, report, run

CORE = {"Read", "Edit", "Write", "Bash", "Agent", "Skill", "ToolSearch"}


def repeat_on_earlier_days(client, days):
    """Copies of the latest session under other ids, because running it that often would take minutes."""
    (path,) = client.config.glob(f"projects/*/{client.session_id}.jsonl")
    for day in range(1, days + 1):
        session = str(uuid.uuid4())

        def earlier(found, day=day):
            moment = datetime.fromisoformat(found[1]) - timedelta(day)
            return f'"timestamp":"{moment.isoformat(timespec="milliseconds")}Z"'

        copy = re.sub(r'"timestamp":"([^"]+)Z"', earlier, path.read_text())
        copy = re.sub(r'"(msg|req)_', rf'"\1_{day}x', copy.replace(client.session_id, session))
        path.with_stem(session).write_text(copy)


def add_a_long_session(client):
    session = Session("long")
    for number in range(150):
        session.use("Read", 3_000, file_path=f"/shop/{number}.txt")
    session.save(client.home)


def unless_asked_for_a_summary(step):
    def choose(request):
        last = " ".join(block.data.get("text", "") for each in request.messages[-2:] for block in each.blocks)
        return text("<summary>Read some notes.</summary>") if "<summary>" in last else step

    return choose


def test_the_plan_shrinks_the_prompt_compacts_at_its_window_and_comes_off(client, api):
    with interactive(client, "Look around", [client.read("a.py"), client.read("b.py")]):
        before = main_thread(api)[0]
    repeat_on_earlier_days(client, 20)
    add_a_long_session(client)
    settings = client.config / "settings.json"
    original = settings.read_bytes()

    plan = report("tune")
    assert plan["client"] == client.version
    result = run("tune", "--apply", "--yes")
    assert result.exit_code == 0, result.output
    print(result.output)
    window = json.loads(settings.read_text())["autoCompactWindow"]
    assert window == max(plan["windows"], key=lambda row: row["low"])["window"] == 150_000

    for number in range(40):
        client.write(
            f"notes{number}.txt", "".join(f"Note {number}, line {n}: all is well.\n" for n in range(600))
        )
    seen = len(main_thread(api))
    steps = [unless_asked_for_a_summary(client.read(f"notes{number}.txt")) for number in range(40)]
    with interactive(client, "Look around", steps, until=lambda: compactions(client)):
        calls = main_thread(api)[seen:]
    sizes = loaded_bytes(before), loaded_bytes(calls[0])
    print(f"first request: {sizes[0]} bytes, then {sizes[1]} ({1 - sizes[1] / sizes[0]:.1%} less)")
    assert sizes[1] <= 0.7 * sizes[0]
    assert calls[0].status == 200
    assert set(calls[0].view.tools) >= CORE
    assert not RARE & set(calls[0].view.tools)
    (tokens,) = compactions(client)
    print(f"compacted at {tokens} tokens")
    assert window - 40_000 <= tokens <= window - 15_000

    assert run("tune", "--undo").exit_code == 0
    assert settings.read_bytes() == original


def compactions(client):
    """The context's size at each compaction."""
    texts = (path.read_text() for path in client.config.glob("projects/*/*.jsonl"))
    return [int(size) for each in texts for size in re.findall(r'"preTokens":(\d+)', each)]


def test_an_unused_server_leaves_the_prompt(client, api):
    client.set_mcp_tools("issue.tracker", [f"find_{number}" for number in range(30)])
    client.run("Look around", [client.read("a.py")])
    assert b"mcp__issue_tracker__find_1" in main_thread(api)[-1].body
    repeat_on_earlier_days(client, 20)
    assert run("tune", "--apply", "--yes", "mcp-servers").exit_code == 0
    client.run("Look around", [client.read("a.py")])
    assert b"mcp__issue_tracker__find_1" not in main_thread(api)[-1].body
