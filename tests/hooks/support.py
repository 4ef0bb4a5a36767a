"""A pretend client that runs the hooks as they are installed."""

import json
import os
import subprocess
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from cachefixctl.hooks import NAMES, catalog, state

MODEL = "claude-sonnet-4-5-20250929"  # $3 a million: reads $0.30, writes $3.75 and $6


def iso(seconds_ago=0):
    moment = datetime.fromtimestamp(time.time() - seconds_ago, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def call(context, *, model=MODEL, ago=0, tier="5m", written=1000, usage=None, **row):
    counters = {
        "input_tokens": 5,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": context - written - 5,
        "cache_creation": {f"ephemeral_{tier}_input_tokens": written},
        "output_tokens": 700,
    }
    message = {"model": model, "role": "assistant", "content": [], "usage": counters | (usage or {})}
    return (
        {"isSidechain": False, "message": message, "type": "assistant", "timestamp": iso(ago)}
        | {"version": "2.1.358"}
        | row
    )


def tool_result(text):
    message = {"role": "user", "content": [{"type": "tool_result", "content": text}]}
    return {"type": "user", "message": message}


def line(row):
    return row if isinstance(row, bytes) else json.dumps(row, separators=(",", ":")).encode() + b"\n"


class Answer:
    def __init__(self, code, stdout, stderr):
        assert code == 0, stderr
        assert len(stderr.splitlines()) <= 1, stderr
        self.stderr = stderr
        self.json = json.loads(stdout) if stdout else {}
        self.model = self.json.get("hookSpecificOutput", {}).get("additionalContext", "")
        self.user = self.json.get("systemMessage", "")
        self.silent = not stdout and not stderr


class Session:
    """`pid` is the client's process, and None makes a client too old to name it."""

    def __init__(self, project, *, pid="own", hooks=NAMES, **env):
        self.id = str(uuid.uuid4())
        self.project, self.hooks = project, hooks
        self.pid = os.getpid() if pid == "own" else pid
        self.env = env
        self.transcript = Path.home() / f"{self.id}.jsonl"
        self.handoff = project / ".claude" / f"handoff-{self.id[:8]}.md"
        self.tag = self.handoff.stem
        self.record = Path(state.folder()) / f"{self.id}.json"

    def successor(self, **env):
        """The session that `/clear` starts."""
        return Session(self.project, pid=self.pid, hooks=self.hooks, **self.env | env)

    def add(self, *rows):
        with self.transcript.open("ab") as file:
            file.writelines(map(line, rows))
        return self

    def write_handoff(self, text="Next: rename the parser.", hours_ago=0):
        self.handoff.parent.mkdir(exist_ok=True)
        self.handoff.write_bytes(text if isinstance(text, bytes) else text.encode())
        if hours_ago:
            os.utime(self.handoff, (time.time() - hours_ago * 3600,) * 2)
        return self

    def reply_with(self, notes):
        return f"Here it is.\n<{self.tag}>\n{notes}\n</{self.tag}>\nPlease run /clear."

    def environment(self):
        pid = {"CLAUDE_PID": str(self.pid)} if self.pid else {}
        return os.environ | {"CLAUDE_PROJECT_DIR": str(self.project)} | pid | self.env

    def event(self, name, **fields):
        common = {"session_id": self.id, "transcript_path": str(self.transcript), "cwd": str(self.project)}
        return json.dumps(common | {"hook_event_name": name} | fields)

    def send(self, name, **fields):
        return run(catalog.hook_argv(self.hooks), self.event(name, **fields), self.environment())

    def start(self, source="startup", **fields):
        return self.send("SessionStart", source=source, **fields)

    def prompt(self, **fields):
        return self.send("UserPromptSubmit", prompt="Carry on", **fields)

    def tool(self, tool_name="Bash", **fields):
        return self.send("PostToolUse", tool_name=tool_name, **fields)

    def stop(self, **fields):
        return self.send("Stop", **{"stop_hook_active": False} | fields)


def run(argv, text, env=None):
    done = subprocess.run(argv, input=text, env=env, capture_output=True, text=True, timeout=60)
    return Answer(done.returncode, done.stdout, done.stderr)


def at_once(sessions, name, **fields):
    """Every process is started before any gets its event."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    children = [
        subprocess.Popen(catalog.hook_argv(each.hooks), env=each.environment(), text=True, **pipes)
        for each in sessions
    ]
    for session, child in zip(sessions, children, strict=True):
        child.stdin.write(session.event(name, **fields))
    for child in children:
        child.stdin.close()
    answers = []
    for child in children:
        with child:
            output = child.stdout.read(), child.stderr.read()
        answers.append(Answer(child.returncode, *output))
    return answers
