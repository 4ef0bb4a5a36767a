"""Seeded trees of transcripts whose true totals and misses are known."""

import random
import uuid
from collections import Counter
from dataclasses import dataclass, field

from tests.ledger import rows

PROJECTS = ("-work-shop", "-work-billing-api", "-work-docs-site", "-work-mobile", "-work-infra")
MODELS = ("claude-opus-4-7", "claude-sonnet-4-6")
VERSIONS = ("2.1.117", "2.1.223", "2.1.358")
WORDS = ("def", "return", "self", "value", "if", "import", "result", "=", "config", "(items)", '"name"', "→")
SHARED_PREFIX = 14_000
DAYS = 30


@dataclass
class Truth:
    totals: Counter = field(default_factory=Counter)
    misses: Counter = field(default_factory=Counter)
    features: Counter = field(default_factory=Counter)
    size: int = 0


def generate(folder, size, *, seed=1, one_file=False, result_bytes=2500):
    """Write about `size` bytes of transcripts. `result_bytes` is the median size of a tool result."""
    tree = Tree(folder, random.Random(seed), result_bytes)
    while tree.truth.size < size:
        session = Session(tree)
        for _ in range(10**9 if one_file else int(tree.random.lognormvariate(4.6, 0.9)) + 2):
            session.turn()
            if tree.truth.size >= size:
                break
            if not one_file and tree.random.random() < 0.001:
                session.continue_in_a_copy()
    return tree.truth


class Tree:
    def __init__(self, folder, random, result_bytes):
        self.folder, self.random, self.result_bytes = folder, random, result_bytes
        self.truth = Truth()
        lines = (" ".join(random.choices(WORDS, k=random.randint(2, 14))) for _ in range(8000))
        self.source = "\n    ".join(lines)

    def text(self, median):
        length = min(int(median * self.random.lognormvariate(0, 1.1)), len(self.source) // 2)
        start = self.random.randrange(len(self.source) - length)
        return self.source[start : start + length]

    def name(self):
        return f"{self.random.getrandbits(96):024x}"

    def session_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def happens(self, feature, chance):
        happened = self.random.random() < chance
        self.truth.features[feature] += happened
        return happened

    def bill(self, calls=1, *, input, output, read=0, write=0, **_):
        self.truth.totals.update(calls=calls, input=input, output=output, cache_read=read, cache_write=write)


class Session:
    def __init__(self, tree):
        self.tree, self.random = tree, tree.random
        self.id, self.project = tree.session_id(), self.random.choice(PROJECTS)
        self.model, self.version = self.random.choice(MODELS), self.random.choice(VERSIONS)
        self.ttl, self.lifetime = self.random.choice([("5m", 300), ("1h", 3600), ("1h", 3600)])
        self.now = self.random.randrange(DAYS) * 86400 + self.random.uniform(0, 9 * 3600)
        self.cached = 0

    def write(self, written, name=None):
        common = {"sessionId": self.id, "cwd": self.project.replace("-", "/", 2), "version": self.version}
        data = rows.encode(each | common for each in written)
        self.tree.truth.size += len(data)
        rows.write(self.tree.folder, name or self.id, data, self.project)

    def continue_in_a_copy(self):
        old, self.id = self.id, self.tree.session_id()
        data = (self.tree.folder / "projects" / self.project / f"{old}.jsonl").read_bytes()
        rows.write(self.tree.folder, self.id, data.replace(old.encode(), self.id.encode()), self.project)
        self.tree.truth.size += len(data)
        self.tree.truth.features["resume copy"] += 1

    def turn(self):
        tree = self.tree
        pause = self.random.lognormvariate(*((4.5, 1.6) if self.random.random() < 0.1 else (2.3, 0.6)))
        pause = min(pause + 3, self.lifetime - 30)
        self.now += pause
        added = self.random.randint(200, 3000) if self.cached else 30_000
        if self.cached and tree.happens("large result", 0.004):
            added = 60_000
        read, context, written = self.cached or SHARED_PREFIX, self.cached + added, []
        if self.cached > 400_000 or (self.cached > 120_000 and self.random.random() < 0.03):
            read, context, written = self.plant_miss(context)
        counts = {"input": self.random.randint(1, 9), "output": self.random.randint(20, 1200)}
        reply = self.call(self.model, read=read, write=context - read, ttl=self.ttl, **counts)
        self.cached = context
        self.write(written + reply)
        if tree.happens("side question", 0.01):
            replay = rows.aside(reply[-2], "aside", requestId=f"req_{tree.name()}")
            self.write([replay], f"{self.id}/subagents/agent-aside-{tree.name()}")
        if tree.happens("subagent", 0.015):
            self.subagent()

    def plant_miss(self, context):
        kind = self.random.choice(["ttl", "ttl", "ttl", "compact", "resume", "prune", "cold", "partial"])
        kind = "compact" if self.cached > 400_000 else kind
        self.tree.truth.misses[kind] += 1
        written = []
        if kind == "ttl":
            self.now += self.lifetime * (1 + self.random.lognormvariate(0.3, 1))
        elif kind == "compact":
            context = 45_000
            boundary = rows.row("system", self.now, subtype="compact_boundary")
            written = [boundary, rows.user(self.tree.text(4000), self.now, isCompactSummary=True)]
        elif kind == "resume":
            self.model = MODELS[self.model == MODELS[0]]
        elif kind == "prune":
            context //= 2
        elif kind == "partial" and self.random.random() < 0.5:
            written = [rows.attachment("deferred_tools_delta", self.now, addedNames=["Search"])]
        return 0 if kind == "cold" else SHARED_PREFIX, context, written

    def call(self, model, **counts):
        """One row for each content block, then the tool's result."""
        tree, name = self.tree, self.tree.name()
        tree.bill(**counts)
        blocks = [
            {"type": "thinking", "thinking": tree.text(200), "signature": name * 16},
            {"type": "text", "text": tree.text(150)},
            {"type": "tool_use", "id": f"toolu_{name}", "name": "Edit", "input": {"text": tree.text(250)}},
        ][self.random.choice([0, 1, 2, 2]) :]
        early = counts | {"output": 1} if len(blocks) > 1 and tree.happens("partial output", 0.4) else counts
        if tree.happens("advisor", 0.005):
            advice = {"input": 40_000, "output": 900}
            tree.bill(0, **advice)
            first = {"input": 2, "output": 30, "read": counts["read"]}
            tree.bill(0, **first)
            iterations = [
                rows.usage(**first, type="message", model=None),
                rows.usage(**advice, type="advisor_message", model=MODELS[0]),
                rows.usage(**counts, type="message"),
            ]
            counts = counts | {key: counts[key] + first[key] for key in first} | {"iterations": iterations}
        reply = [
            rows.assistant(name, self.now + i / 2, model=model, block=block, **early)
            for i, block in enumerate(blocks[:-1])
        ]
        reply.append(rows.assistant(name, self.now + len(reply) / 2, model=model, block=blocks[-1], **counts))
        result = tree.text(tree.result_bytes // 2)
        content = [{"type": "tool_result", "tool_use_id": f"toolu_{name}", "content": result}]
        return [*reply, rows.user(content, self.now + 2, toolUseResult={"stdout": result})]

    def subagent(self):
        agent, own, echoed, resumed_at = self.tree.name()[:16], [], [], self.now
        for number in range(self.random.randint(2, 20)):
            self.now += 4
            counts = {
                "input": 3,
                "output": self.random.randint(20, 400),
                "write": 2000,
                "read": 2000 * number,
            }
            reply = self.call("claude-haiku-4-5-20251001", **counts)
            only_progress = self.tree.happens("progress only", 0.03)
            if only_progress or self.random.random() < 0.2:
                echoed.append(rows.progress(reply[-2], agent))
            if not only_progress:
                own += [rows.aside(each, agent) for each in reply]
        self.now = resumed_at
        self.write(own, f"{self.id}/subagents/agent-{agent}")
        self.write([*echoed, rows.user("Report", self.now, toolUseResult={"usage": rows.usage(**counts)})])
