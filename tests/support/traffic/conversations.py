"""Seeded conversations in the shape that Claude Code sends. A new shape is a class and a line in SHAPES."""

import base64
import json
import random
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from cachefixctl.captures.load import read_all

MARKER = {"type": "ephemeral"}
VOCABULARY = """
the a of to in is that for it with as on this not be are from or return self value error request cache
import class def if else None True async await config result index buffer path name items length parse
naïve größe configuração 設定 ошибка → — ✓ 🎉
"""
WORDS = VOCABULARY.split()
# Most text is ASCII.
WEIGHTS = [40 if word.isascii() else 1 for word in WORDS]
LINE_SHAPES = (
    "    {} = {}({}, {})",
    '        raise {}("{} {} {}")',
    "def {}({}, {}={}):",
    "    # {} {} {} {}",
)
TOOLS = ("Agent", "Bash", "Edit", "Glob", "Grep", "Read", "Skill", "Task", "WebFetch", "WebSearch", "Write")


@dataclass(frozen=True)
class Call:
    session: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)  # in place of the usual ones


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def reminder(words):
    return f"<system-reminder>\n{words}\n</system-reminder>"


class ToolLoop:
    """A current client at work: thinking, tool calls, repeated Reads, and a marker that moves to the end."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.session = str(uuid.UUID(int=self.chance.getrandbits(128), version=4))
        self.files = {}
        self.turns = 0
        self.system = [
            text("x-anthropic-billing-header: cc_version=2.1.358.aa6; cc_entrypoint=cli;"),
            text("You are a coding agent in a terminal.", cache_control=MARKER),
            text(self.paragraphs(30), cache_control=MARKER),
        ]
        self.tools = encode([self.tool(name) for name in TOOLS])
        self.history = []
        self.size = len(self.tools) + len(encode(self.system))
        self.last = {"role": "user", "content": [text(reminder(self.paragraphs(8))), text(self.prose(30))]}
        self.add("system", [text(self.paragraphs(15))])

    def call(self):
        """The request as the conversation now stands."""
        *others, final = self.last["content"]
        last = {**self.last, "content": [*others, {**final, "cache_control": MARKER}]}
        user = {"device_id": "0" * 64, "account_uuid": "", "session_id": self.session}
        options = {
            "metadata": {"user_id": encode(user).decode()},
            "max_tokens": 64000,
            "thinking": {"type": "adaptive"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "medium"},
            "stream": True,
        }
        messages = b",".join([*self.history, encode(last)])
        template = b'{"model":"claude-opus-5-6","messages":[%b],"system":%b,"tools":%b,%b'
        return Call(self.session, template % (messages, encode(self.system), self.tools, encode(options)[1:]))

    def advance(self):
        """Add the model's turn and what the client answers."""
        self.turns += 1
        signature = base64.b64encode(self.chance.randbytes(self.chance.randint(200, 900))).decode()
        blocks = [
            {"type": "thinking", "thinking": self.prose(60), "signature": signature},
            text(self.prose(20)),
        ]
        if self.chance.random() < 0.08:
            self.add("assistant", blocks)
            self.add("user", [text(self.prose(25))])
            return
        uses, results = zip(
            *(self.tool_call() for _ in range(self.chance.choice([1, 1, 1, 2, 3]))), strict=True
        )
        self.add("assistant", [*blocks, *uses])
        self.add("user", list(results))
        if self.chance.random() < 0.25:
            self.add(
                "system", [text(f"<total_tokens>{15_000_000 - self.size // 4} tokens left</total_tokens>")]
            )

    def grow_to(self, size):
        while self.size < size:
            self.advance()
        return self

    def padded_to(self, size):
        """Quicker than `grow_to` for a huge size: the turns are long, and repeat one text."""
        words = self.paragraphs(200)
        while self.size < size:
            self.add("assistant", [text(self.prose(20))])
            self.add("user", [text(words)])
        return self

    def add(self, role, content):
        # A system message is a list of blocks only while it carries the marker.
        if self.last["role"] == "system":
            self.last["content"] = self.last["content"][0]["text"]
        self.history.append(encode(self.last))
        self.size += len(self.history[-1])
        self.last = {"role": role, "content": content}

    def tool_call(self):
        draw = self.chance.random()
        if draw < 0.55:
            again = self.files and draw < 0.2
            path = self.chance.choice(list(self.files)) if again else f"/project/src/m{len(self.files)}.py"
            if not again:
                self.files[path] = self.source(self.chance.randint(30, 380))
            name, arguments, result = "Read", {"file_path": path}, self.files[path]
        elif draw < 0.8:
            name, arguments, result = "Bash", {"command": self.prose(6)}, self.paragraphs(2)
        else:
            arguments = {
                "file_path": "/project/a.py",
                "old_string": self.source(4),
                "new_string": self.source(8),
            }
            name, result = "Edit", "The file has been updated."
        identifier = f"toolu_01{self.chance.randbytes(11).hex()}"
        return (
            {"type": "tool_use", "id": identifier, "name": name, "input": arguments},
            {"tool_use_id": identifier, "type": "tool_result", "content": result},
        )

    def tool(self, name):
        properties = {f"option_{n}": {"description": self.prose(25), "type": "string"} for n in range(4)}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return {"name": name, "description": self.paragraphs(4), "input_schema": schema}

    def words(self, count):
        return self.chance.choices(WORDS, WEIGHTS, k=count)

    def prose(self, count):
        return " ".join(self.words(count)) + "."

    def paragraphs(self, count):
        return "\n\n".join(self.prose(self.chance.randint(30, 120)) for _ in range(count))

    def source(self, lines):
        summaries = self.chance.choices(LINE_SHAPES, k=lines)
        return "\n".join(f"{n}\t{shape.format(*self.words(4))}" for n, shape in enumerate(summaries, 1))


class Resumed(ToolLoop):
    """An older client, resumed now and then, each time with another git status in its system prompt."""

    def __init__(self, seed):
        super().__init__(seed)
        self.instructions = self.system[2]["text"]
        self.resume()

    def advance(self):
        super().advance()
        if self.turns % 25 == 0:
            self.resume()

    def resume(self):
        status = (
            f"gitStatus: as the conversation began.\nCurrent branch: main\n\nStatus:\nM src/m{self.turns}.py"
        )
        self.system[2] = text(f"{self.instructions}\n\n{status}", cache_control=MARKER)


SHAPES = {"tool-loop": ToolLoop, "resumed": Resumed}


def take_turns(conversations, turns):
    for _ in range(turns):
        for conversation in conversations:
            yield conversation.call()
            conversation.advance()


def captured(path: Path):
    """The calls in a folder that request-capture wrote, or in all else that `cachefixctl replay` reads."""
    unnamed = str(uuid.uuid5(uuid.NAMESPACE_URL, str(path)))
    for saved in read_all([path]):
        if saved.about.status == 200:
            yield Call(saved.caller.session_id or unnamed, saved.body, saved.about.headers)
