"""Three made-up weeks of Claude Code transcripts, for `tune` to read."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cachefixctl.demo.story import CURRENT, MODEL

START = datetime(2026, 11, 2, 9, tzinfo=UTC)
# The calls of each day's session. As in real histories, most are short and a few are long.
SESSION_CALLS = (12, 30, 8, 22, 45, 15, 110, 9, 26, 18, 40, 11, 60, 14, 33, 7, 95, 20, 28, 10, 50, 16)
CHARACTERS_PER_TOKEN = 2.5
# Sizes in tokens.
SYSTEM_PROMPT, REPLY = 9_000, 400
TOOLS = {"Read": 900, "Edit": 700, "Bash": 4_000, "Workflow": 2_400, "ScheduleWakeup": 1_800}
SKILLS = {"release-notes": 350, "db-migration": 400, "slide-deck": 450}
CALLS_PER_PROMPT = 6
# The share of calls that go back to a file from earlier in the session.
LOOKS_BACK = 0.2

Row = dict[str, Any]


def write(claude_dir: Path) -> None:
    folder = claude_dir / "projects" / "shop"
    folder.mkdir(parents=True)
    for day, calls in enumerate(SESSION_CALLS):
        rows = (json.dumps(row, separators=(",", ":")) + "\n" for row in _session(day, calls))
        (folder / f"day-{day}.jsonl").write_text("".join(rows))


def _text(tokens: int) -> str:
    return "text " * round(tokens * CHARACTERS_PER_TOKEN / 5)


def _session(day: int, calls: int) -> Iterator[Row]:
    chance, at = random.Random(day), START + timedelta(day)

    def row(kind: str, **fields: Any) -> Row:
        return {
            "type": kind,
            "sessionId": f"day-{day}",
            "version": CURRENT[0],
            "timestamp": at.isoformat(),
            **fields,
        }

    tools = [{"name": name, "description": _text(size)} for name, size in TOOLS.items()]
    yield row("api-request-shape", shapeHash="demo", shape={"system": _text(SYSTEM_PROMPT), "tools": tools})
    listing = "\n".join(f"- {name}: {_text(size)}" for name, size in SKILLS.items())
    yield row("attachment", attachment={"type": "skill_listing", "content": listing, "names": list(SKILLS)})
    cached, context = 0, SYSTEM_PROMPT + sum(TOOLS.values()) + sum(SKILLS.values())
    for number in range(calls):
        if number % CALLS_PER_PROMPT == 0:
            yield row("user", message={"role": "user", "content": "Go on."})
        at += timedelta(seconds=chance.randint(5, 90))
        name, file = f"{day}_{number}", chance.randint(0, number) if chance.random() < LOOKS_BACK else number
        call = {
            "type": "tool_use",
            "id": name,
            "name": "Read",
            "input": {"file_path": f"/shop/part_{file}.py"},
        }
        usage = {
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": context - cached,
            "input_tokens": 0,
            "output_tokens": REPLY,
        }
        content = [{"type": "text", "text": _text(REPLY)}, call]
        message = {
            "id": f"msg_{name}",
            "role": "assistant",
            "model": MODEL,
            "content": content,
            "usage": usage,
        }
        yield row("assistant", requestId=f"req_{name}", message=message)
        size = chance.randint(500, 5_000)
        result = {"type": "tool_result", "tool_use_id": name, "content": _text(size)}
        yield row("user", message={"role": "user", "content": [result]})
        cached, context = context, context + REPLY + size
