"""Transcript rows in the shapes that Claude Code writes."""

import json
from datetime import UTC, datetime

START = datetime(2026, 11, 2, 9, tzinfo=UTC).timestamp()
MODEL = "claude-opus-4-7"  # $5 input, $6.25 and $10 writes, $0.50 read, $25 output


def stamp(seconds):
    """The timestamp of a row written this long after `START`."""
    return datetime.fromtimestamp(START + seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def usage(*, input=0, output=0, read=0, write=0, ttl="5m", **extra):
    split = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    return {
        "input_tokens": input,
        "cache_creation_input_tokens": write,
        "cache_read_input_tokens": read,
        "output_tokens": output,
        "service_tier": "standard",
        "cache_creation": split | {f"ephemeral_{ttl}_input_tokens": write},
        **extra,
    }


def row(kind, at=0, **fields):
    return {
        "parentUuid": "9d4adec0-1f4c-4db3-8aad-05a1f0ae5873",
        "isSidechain": False,
        "type": kind,
        "uuid": "ccd6429d-97f5-4348-9031-323915cadc32",
        "timestamp": stamp(at),
        "userType": "external",
        "entrypoint": "cli",
        "version": "2.1.358",
        "gitBranch": "main",
        **fields,
    }


def assistant(name, at=0, *, model=MODEL, block=None, fields=None, reason=None, **counts):
    message = {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block or {"type": "text", "text": "Done."}],
        "stop_reason": None,
        "usage": usage(**counts),
    }
    if reason:
        message["diagnostics"] = {"cache_miss_reason": {"type": reason}}
    return row("assistant", at, **{"message": message, "requestId": f"req_{name}", **(fields or {})})


def user(content, at=0, **fields):
    return row("user", at, message={"role": "user", "content": content}, **fields)


def attachment(kind, at=0, **fields):
    return row("attachment", at, attachment={"type": kind, **fields})


def progress(nested, agent="a1"):
    inner = {key: nested[key] for key in ("type", "timestamp", "message", "requestId", "uuid")}
    data = {"type": "agent_progress", "agentId": agent, "message": inner}
    return row("progress", timestamp=nested["timestamp"], data=data)


def aside(original, agent="a1", **fields):
    return {**original, "isSidechain": True, "agentId": agent, **fields}


def encode(rows):
    return "".join(
        json.dumps(each, separators=(",", ":"), ensure_ascii=False) + "\n" for each in rows
    ).encode()


def write(folder, name, rows, project="-work-shop"):
    """Append rows, or raw bytes, to a transcript in a config folder."""
    path = folder / "projects" / project / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(rows if isinstance(rows, bytes) else encode(rows))
    return path
