"""Instructions are edited at random, everywhere that they occur. What is sent must say what the client says.

The reader below knows only how notes are worded. It imports nothing from the product.
"""

import json
import random
import re
from collections import Counter

import pytest

from cachefixctl.simulator import Reply, text, thinking
from tests.support.rig import Rig

PLACES = ("user file", "project file", "nested file", "system", "second block", "mcp tool", "program tool",
          "parameter", "mcp instructions", "skills", "hook", "reminder", "system message")  # fmt: skip
FILES = {"user file": "/u/CLAUDE.md", "project file": "/p/CLAUDE.md", "nested file": "/p/src/CLAUDE.md"}
TOOLS = {"mcp tool": "mcp__db__query", "program tool": "StructuredOutput"}
SKILLS, MCP = "The following skills are available:\n\n", "# MCP Server Instructions\n\n"
HOOK, SECOND = "SessionStart hook additional context: ", "Appendix to the rules\n"
NOTE = re.compile(
    r"This (replaces|was added to) (.*?)(?: in full\..*?)?\n<(current\d*)>\n(.*?)\n</\3>", re.DOTALL
)


def wrapped(words):
    return text(f"<system-reminder>\n{words}\n</system-reminder>")


class Client:
    """Renders its whole request from its current texts, as a resumed client does."""

    def __init__(self, chance, claude_code):
        self.chance, self.claude_code, self.count = chance, claude_code, 0
        self.lines = {
            place: [f"- {self.word()} Allowed:", f"- {self.word()} x", f"- {self.word()} y"]
            for place in PLACES
        }
        self.deleted, self.history = [], []

    def word(self):
        self.count += 1
        return f"w{self.count}w"

    def edit(self, place):
        lines, chance = self.lines[place], self.chance
        at, to = chance.randrange(len(lines)), chance.randrange(len(lines))
        match chance.choice(["add", "add", "copy", "move", "swap", "nest", "wrap", "break", "delete", "cut"]):
            case "add":
                lines.insert(
                    to + 1, chance.choice(["- {}", "# {}", "\n{}:", "</current> {}"]).format(self.word())
                )
            case "copy":
                lines.insert(to, lines[at])
            case "move":
                lines.insert(to, lines.pop(at))
            case "swap":
                lines[at], lines[to] = lines[to], lines[at]
            case "nest":
                lines[at] = "  " + lines[at]
            case "wrap":
                lines[at : to + 1] = ["<never>", *lines[at : to + 1], "</never>"]
            case "break":
                lines[at] = lines[at].replace(" ", "\n", 1)
            case "delete" if len(lines) > 2:
                self.deleted += re.findall(r"w\d+w", lines.pop(at))
            case "cut":
                self.deleted += re.findall(r"w\d+w", lines[at])
                lines[at] = re.sub(r"w\d+w", self.word(), lines[at])

    @property
    def texts(self):
        return {place: "\n".join(["- start", *lines, "- end"]) for place, lines in self.lines.items()}

    def body(self):
        texts, marker = self.texts, {"cache_control": {"type": "ephemeral"}}
        file = {
            place: f"Contents of {path} (project instructions):\n\n{texts[place]}"
            for place, path in FILES.items()
        }
        opening = f"# claudeMd\n{file['user file']}\n\n{file['project file']}\n"
        opening += "# currentDate\nToday's date is 2027-01-02."
        context = [opening, SKILLS + texts["skills"], MCP + texts["mcp instructions"], HOOK + texts["hook"]]
        messages = json.loads(json.dumps(self.history))
        messages[0]["content"][:0] = map(wrapped, context)
        if len(messages) > 2:
            messages[2]["content"] += [wrapped(file["nested file"]), wrapped("Note:\n" + texts["reminder"])]
            messages.insert(3, {"role": "system", "content": [text("Order:\n" + texts["system message"])]})
        messages[-1]["content"][-1] |= marker
        billing = [text("x-anthropic-billing-header: cc_version=2.1.223.abc;")] * self.claude_code
        schema = {"type": "object", "properties": {"q": {"description": texts["parameter"]}}}
        tools = [
            {"name": name, "description": texts[place], "input_schema": schema}
            for place, name in sorted(TOOLS.items(), reverse=True)
        ]
        system = [*billing, text(texts["system"]), text(SECOND + texts["second block"]) | marker]
        request = {
            "model": "claude-opus-5",
            "max_tokens": 9,
            "system": system,
            "tools": tools,
            "messages": messages,
        }
        return json.dumps(request).encode()


def as_the_model_reads_it(request):
    """Each place's text: the prefix first, then every note in turn."""
    blocks = [
        block
        for message in request["messages"]
        if message["role"] != "assistant"
        for block in message["content"]
    ]
    said = [block["text"] for block in blocks if block["type"] == "text"]
    notes = [each for each in said if each.removeprefix("<system-reminder>\n").startswith("This app ")]
    found = {}

    def read(words):
        leads = {place: rf"Contents of {path} \(project instructions\):\n\n" for place, path in FILES.items()}
        leads |= {"skills": SKILLS, "mcp instructions": MCP, "hook": HOOK, "second block": SECOND}
        leads |= {"reminder": "Note:\n", "system message": "Order:\n"}
        for place, lead in leads.items():
            if match := re.search(rf"{lead}(- start\n.*?\n- end)", words, re.DOTALL):
                found[place] = match[1]

    def read_tool(tool):
        found[next(place for place, name in TOOLS.items() if name == tool["name"])] = tool["description"]
        found["parameter", tool["name"]] = tool["input_schema"]["properties"]["q"]["description"]

    found["system"] = request["system"][-2]["text"]
    for words in [request["system"][-1]["text"], *(each for each in said if each not in notes)]:
        read(words)
    for tool in request["tools"]:
        read_tool(tool)
    for block in blocks:
        if block["type"] == "tool_addition":
            read_tool(block["tool"]["definition"])
        for action, subject, _, words in NOTE.findall(block["text"]) if block.get("text") in notes else ():
            assert action == "replaces", subject
            if tool := next(
                (place for place, name in TOOLS.items() if subject.endswith(f"tool {name}")), None
            ):
                found[tool] = words
            elif subject in ("the system prompt", 'the block of the system prompt that begins "- start"'):
                found["system"] = words.partition(f"\n\n{SECOND}")[0]
            read(words)
    [found["parameter"]] = {found.pop(("parameter", name)) for name in TOOLS.values()}
    return found, len(notes)


@pytest.mark.parametrize("claude_code", [True, False])
def test_the_clients_text_can_be_rebuilt_and_nothing_deleted_is_sent(claude_code):
    repaired = Counter()
    with Rig(lambda request: Reply([thinking("Hm."), text("Done.")])) as rig:
        for seed in range(40):
            chance = random.Random(seed)
            client = Client(chance, claude_code)
            headers = {
                "x-api-key": "sk-ant-api03-made-up",
                "anthropic-version": "2023-06-01",
                "x-session-id": str(seed),
            }
            for step in range(9):
                edited = chance.sample(PLACES, chance.choice([1, 1, 2])) if step > 1 else []
                for place in edited:
                    client.edit(place)
                client.history.append({"role": "user", "content": [text(f"Job {seed}, step {step}. " * 400)]})
                status, reply = rig.transport(client.body(), headers)
                assert status == 200, reply
                client.history.append({"role": "assistant", "content": reply["content"]})

                rebuilt, _ = as_the_model_reads_it(rig.last.json)
                assert rebuilt == {place: client.texts[place] for place in rebuilt}, (seed, step)
                assert step == 0 or rebuilt.keys() == set(PLACES)
                gone = set(client.deleted) - set(re.findall(r"w\d+w", str(client.texts)))
                assert not gone.intersection(
                    re.findall(r"w\d+w", rig.last.body.decode().replace("\\n", " "))
                ), (seed, step)
                repaired.update(edited * (not rig.last.rewritten_tokens))
            if seed % 10 == 9:
                rig.restart()
        assert not rig.engine.pipeline.counters["failures"]
    # Letting every change through would pass the checks above. What is never stored cannot be repaired.
    assert {place for place, count in repaired.items() if count >= 3} >= set(PLACES) - {
        "hook",
        "reminder",
        "system message",
    }
