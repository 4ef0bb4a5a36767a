"""Things that happen between two prompts."""

from cachefixctl.simulator import text
from cachefixctl.simulator.conversation import GIT_STATUS, PROJECT_NOTES, reminder, tool
from cachefixd.base import paths

# It has a price and takes system messages. It does not bind thinking, so direct misses and is not refused.
MODEL = "claude-opus-5"


def git_status(chat):
    chat.messages[0]["content"][1] = reminder(GIT_STATUS.replace("(clean)", "M a.py"))


def withdraw_rule(chat):
    chat.messages[0]["content"][0] = reminder(PROJECT_NOTES.removesuffix("\n- Keep it small."))


def system_rule(chat):
    chat.system[-1] = text(chat.system[-1]["text"] + "\nRule 80: be brief.")


def add_tool(chat):
    chat.tools.append(tool("Zip"))


def remove_tools(chat):
    chat.tools = [each for each in chat.tools if each["name"] == "Read"]


def reorder_results(chat):
    results = [m["content"] for m in chat.messages if m["role"] == "user" and isinstance(m["content"], list)]
    [each for each in results if len(each) == 2][-1].reverse()


def clear_result(chat):
    chat.messages[3]["content"][0]["content"] = "[Old tool result content cleared]"


def drop_thinking(chat):
    for message in chat.messages:
        if message["role"] == "assistant":
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]


def effort(chat):
    chat.parameters["output_config"] = {"effort": "low"}


def switch_model(chat):
    chat.model = "claude-opus-4-8"


def forget():
    """Lose the journal, so that the next rig does not take its conversation for an earlier one."""
    for file in paths.state_dir().glob("*"):
        if file.is_file():
            file.unlink()
