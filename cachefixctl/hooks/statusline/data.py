"""What the status line shows, from the client's input and from the daemon's files."""

import os
import time

from cachefixctl.hooks import fastjson, files, transcript
from cachefixctl.hooks.fastjson import Json, dig, number, string
from cachefixctl.hooks.options import Options
from cachefixd.api import counts
from cachefixd.api.ttl import TTL_SECONDS
from cachefixd.base import folders

FIVE_HOURS = 5 * 3600
PEAK_HOURS = range(13, 19)  # UTC, on weekdays
TAIL_BYTES = 4096
PROBE_SECONDS = 0.5
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def gather(given: Json, now: float, faults: list[str]) -> Json:
    options = Options(faults)
    folder = f"{folders.claude_dir()}/quota-status"
    account = files.read_json(f"{folder}/account.json")
    session_id = string(given, "session_id")
    session = (
        files.read_json(f"{folder}/sessions/{session_id}.json") if files.is_plain_name(session_id) else {}
    )
    five_hour, seven_day = (_window(key, given, account, now) for key in ("five_hour", "seven_day"))
    usage = dig(given, "context_window", "current_usage")
    # After a compaction the client sends null, and the daemon's figure is of the old context.
    knows_context = (
        isinstance(given.get("context_window"), dict) and "current_usage" in given["context_window"]
    )
    clock = time.gmtime(now)
    return {
        "daemon_down": _daemon_is_down(options),
        "warning": _warning(options.dir, account, now),
        "five_hour": five_hour,
        "seven_day": seven_day,
        "cache": _cache(given, session),
        "hit_percent": _hit_percent(usage, session),
        "context_tokens": counts.prompt_size(usage) if knows_context else _daemon_context(session),
        # Peak hours only affect quota, so they are not shown for an API key.
        "peak_hour": bool(five_hour or seven_day) and clock.tm_wday < 5 and clock.tm_hour in PEAK_HOURS,
    }


def _window(key: str, given: Json, account: Json, now: float) -> Json | None:
    """The client's reading of a quota window, brought up to date from the daemon's.

    The daemon's may include what other sessions have spent since. But if it ends at another time than a
    window that is still running, it belongs to another account.
    """
    own = number(given, "rate_limits", key, "resets_at"), number(given, "rate_limits", key, "used_percentage")
    shared = number(account, key, "resets_at"), number(account, key, "pct")
    resets_at, percent = own if now < own[0] != shared[0] else max(own, shared)
    return {"percent": percent, "resets_at": resets_at} if resets_at > now else None


def _cache(given: Json, session: Json) -> Json | None:
    ttl, expires_at = string(given, "prompt_cache", "ttl"), number(given, "prompt_cache", "expires_at")
    daemon_ttl = string(session, "cache", "ttl_tier")
    # The daemon's 1h wins, since it may have lengthened the lifetime. Its 5m may be a subagent's.
    if daemon_ttl == "1h" != ttl or (daemon_ttl == "5m" and not ttl):
        ttl = daemon_ttl
        expires_at = fastjson.epoch(string(session, "cache", "timestamp")) + TTL_SECONDS[ttl]
    elif not ttl:
        path = transcript.locate(string(given, "transcript_path"))
        if call := transcript.last_call(path):
            ttl = call.ttl or transcript.latest_ttl(path)
            expires_at = fastjson.epoch(call.timestamp) + TTL_SECONDS[ttl]
    return {"tier": ttl, "expires_at": expires_at} if ttl in TTL_SECONDS else None


def _hit_percent(usage: object, session: Json) -> float | None:
    """Of the latest call."""
    if usage:
        read, written = number(usage, "cache_read_input_tokens"), number(usage, "cache_creation_input_tokens")
    else:
        read, written = number(session, "cache", "cache_read"), number(session, "cache", "cache_creation")
    return round(100 * read / (read + written), 1) if read + written else None


def _daemon_context(session: Json) -> float:
    cached = number(session, "cache", "cache_read") + number(session, "cache", "cache_creation")
    return number(session, "context_tokens") or cached


def _warning(folder: str, account: Json, now: float) -> Json | None:
    """The daemon's latest warning, while its five-hour window lasts."""
    path = os.path.join(folders.claude_dir(), os.path.expanduser(folder), "overage-warnings.jsonl")
    try:
        with open(path, "rb", opener=files.open_regular) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            record = fastjson.load_object(file.read().rstrip().rpartition(b"\n")[2])
    except (OSError, ValueError):
        return None
    issued = fastjson.epoch(string(record, "ts"))
    withdrawn = (
        account.get("status") == "allowed" and fastjson.epoch(string(account, "timestamp")) > issued + 1
    )
    if withdrawn or now >= (number(record, "snapshot", "q5h_resets_at") or issued + FIVE_HOURS):
        return None
    minutes = number(record, "projection", "min_to_100")
    return {
        "rejected": string(record, "trigger", "status") in ("rejected", "throttled"),
        "threshold": number(record, "trigger", "surpassed_threshold"),
        "full_at": minutes and issued + minutes * 60,
    }


def _daemon_is_down(options: Options) -> bool:
    """False unless the client is routed to the daemon's port. `cachefixctl run` and gateways use others."""
    address = (
        os.environ.get("ANTHROPIC_BASE_URL", "").strip().lower().removeprefix("http://").partition("/")[0]
    )
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if host not in (*LOOPBACK, options.bind) or not port.isdecimal() or int(port) != options.port:
        return False
    try:
        import _socket as socket  # the public module takes longer to import than we take to run
    except ImportError:
        import socket  # type: ignore[no-redef]

    def answers(family: int, address: str | tuple[bytes, int], question: bytes = b"") -> bool:
        connection = socket.socket(family)
        try:
            connection.settimeout(PROBE_SECONDS)
            connection.connect(address)
            return not question or bool(connection.send(question) and connection.recv(1))
        except OSError:
            return False
        finally:
            connection.close()

    # Without a control socket, another proxy may be serving the port. It has to answer a request, because
    # systemd accepts connections even for a daemon that is down.
    question = f"GET /health HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n".encode()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return not (
        any(answers(socket.AF_UNIX, path) for path in folders.control_sockets())
        or answers(family, (host.encode(), int(port)), question)
    )
