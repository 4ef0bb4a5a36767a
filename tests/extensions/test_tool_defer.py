import json

import pytest

from cachefixctl.simulator import Reply, thinking, tool_use
from cachefixctl.simulator.conversation import reader, tool

SEARCH = tool("ToolSearch", 'Loads deferred tools. Ask with "select:<name>".')
RARE = ("ListAgents", "Workflow")


def tools(*names, search=True):
    return [
        SEARCH if name == "ToolSearch" else tool(name)
        for name in sorted({"Read", *names, *["ToolSearch"] * search})
    ]


@pytest.fixture
def chat(rig):
    rig.switch("tool-defer")
    return rig.chat(tools=tools(*RARE))


def load(rig, chat, name):
    rig.api.script = lambda request: Reply([thinking(), tool_use("ToolSearch", query=f"select:{name}")])
    chat.say("Load it")
    chat.step()
    chat.messages[-1]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": name}]
    rig.api.script = reader
    chat.step()


def reachable(view):
    """The tools that the model has, and those that it is told how to load."""
    latest_description = view.text.rpartition(SEARCH["description"][:20])[2] * ("ToolSearch" in view.tools)
    return {*view.tools, *(name for name in (*RARE, "ScheduleWakeup") if f"- {name}: " in latest_description)}


def test_tools_are_named_then_loaded_and_the_choice_outlives_a_toggle(rig, chat):
    chat.ask("Read a.py")
    assert set(rig.last.view.tools) == {"Read", "ToolSearch"}
    assert "- Workflow: Tip 1: use Workflow with care, and check what it returns." in rig.last.view.text
    rig.switch("tool-defer", on=False, tools=["Read"])
    rig.restart()
    load(rig, chat, "Workflow")
    assert set(rig.last.view.tools) == {"Read", "ToolSearch", "Workflow"}
    assert not rig.api.misses and not rig.api.rejections


@pytest.mark.parametrize(
    "offered",
    [
        tools(*RARE, search=False),
        [*tools(*RARE, search=False), SEARCH | {"defer_loading": True}],
        [tool("Read"), tool("ToolSearch", "Searches a hardware shop."), tool("Workflow")],
        [SEARCH, {"type": "web_search_20250305", "name": "Workflow"}],
        [SEARCH, tool("Workflow", "Smaller than its line in the list.") | {"input_schema": {}}],
        tools(),
    ],
)
def test_nothing_is_touched_where_a_tool_could_not_be_loaded_or_nothing_is_saved(rig, chat, offered):
    chat.tools = offered
    chat.say("Hello")
    chat.send()
    assert rig.last.body == chat.body()


def test_a_list_of_ones_own_in_any_letter_case_never_defers_the_search(rig, chat):
    rig.switch("tool-defer", tools=["read", "ToolSearch"])
    chat.ask("Hello")
    assert set(rig.last.view.tools) == {"ToolSearch", *RARE}


def test_a_conversation_that_began_earlier_keeps_its_tools(rig):
    chat = rig.chat(tools=tools(*RARE))
    chat.ask("Hello")
    rig.switch("tool-defer")
    chat.ask("Again")
    assert rig.last.body.count(b"defer_loading") == 0


def test_a_marker_on_a_deferred_tool_moves_to_a_loaded_one(rig, chat):
    chat.tools[-1] = chat.tools[-1] | {"cache_control": {"type": "ephemeral"}}
    chat.ask("Hello")
    assert [each["name"] for each in json.loads(rig.last.body)["tools"] if "cache_control" in each] == [
        "ToolSearch"
    ]
    assert not rig.api.rejections


LISTS = {
    "search off": tools(*RARE, search=False),
    "one fewer": tools("ListAgents"),
    "none left": tools(),
    "one more": tools(*RARE, "ScheduleWakeup"),
    "another tool": tools(*RARE, "Write"),
}


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("change", LISTS)
def test_the_model_can_reach_exactly_the_clients_tools_as_the_list_changes(rig, chat, change, loaded):
    chat.ask("Read a.py")
    if loaded:
        load(rig, chat, "Workflow")
        if change == "search off":  # as Claude Code does
            chat.messages[-2]["content"][0]["content"] = "[Tool references removed]"
    for offered in (LISTS[change], tools(*RARE)):
        chat.tools = offered
        chat.ask("Read b.py")
        assert reachable(rig.last.view) == {each["name"] for each in offered}
    assert not rig.api.rejections
    assert not rig.api.misses


def test_search_that_is_turned_on_later_takes_no_tool_away(rig, chat):
    chat.tools = tools(*RARE, search=False)
    chat.ask("Read a.py")
    chat.tools = tools(*RARE)
    chat.ask("Read b.py")
    assert set(rig.last.view.tools) == {"Read", "ToolSearch", *RARE}
    assert not rig.api.misses and not rig.api.rejections
