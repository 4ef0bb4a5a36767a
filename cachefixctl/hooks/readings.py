"""What the status line shows, from what the client hands it and from the daemon's files."""

from __future__ import annotations

import os
import time

from cachefixctl.hooks import fastjson, files, transcript
from cachefixctl.hooks.fastjson import dig, number, string
from cachefixctl.hooks.options import Options
from cachefixd.base import folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cachefixctl.hooks.fastjson import Json

FIVE_HOURS = 5 * 3600
PEAK_HOURS = range(13, 19)  # UTC, on weekdays
TAIL_BYTES = 4096
PROBE_SECONDS = 0.5
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def gather(handed: Json, now: float, faults: list[str]) -> Json:
    options = Options(faults)
    folder = f"{folders.claude_dir()}/quota-status"
    account = _load(f"{folder}/account.json")
    session_id = string(handed, "session_id")
    session = _load(f"{folder}/sessions/{session_id}.json") if files.is_plain_name(session_id) else {}
    five_hour, seven_day = (_window(key, handed, account, now) for key in ("five_hour", "seven_day"))
    usage = dig(handed, "context_window", "current_usage")
    # After a compaction the client hands over null, and the daemon's figure is of the old context.
    knows_context = (
        isinstance(handed.get("context_window"), dict) and "current_usage" in handed["context_window"]
    )
    clock = time.gmtime(now)
    return {
        "daemon_down": _daemon_is_down(options),
        "warning": _warning(options.warnings_dir, account, now),
        "five_hour": five_hour,
        "seven_day": seven_day,
        "cache": _cache(handed, session),
        "hit_percent": _hit_percent(usage, session),
        "context_tokens": transcript.context_of(usage) if knows_context else _daemon_context(session),
        # It bears on quota alone, so an API key is not told.
        "peak_hour": bool(five_hour or seven_day) and clock.tm_wday < 5 and clock.tm_hour in PEAK_HOURS,
    }


def _load(path: str) -> Json:
    try:
        return fastjson.load_object(files.read(path))
    except (OSError, ValueError):
        return {}


def _window(key: str, handed: Json, account: Json, now: float) -> Json | None:
    """The later window, and the fuller reading of it: another session may have spent more since."""
    readings = [(number(account, key, "resets_at"), number(account, key, "pct"))]
    if own := dig(handed, "rate_limits", key):
        readings.append((number(own, "resets_at"), number(own, "used_percentage")))
    resets_at, percent = max(readings)
    return {"percent": percent, "resets_at": resets_at} if resets_at > now else None


def _cache(handed: Json, session: Json) -> Json | None:
    tier, expires_at = string(handed, "prompt_cache", "ttl"), number(handed, "prompt_cache", "expires_at")
    seen_tier = string(session, "cache", "ttl_tier")
    # The daemon may have lengthened the tier. Its 5m does not overrule the client: it may be a subagent's.
    if seen_tier == "1h" != tier or (seen_tier == "5m" and not tier):
        tier = seen_tier
        expires_at = fastjson.epoch(string(session, "cache", "timestamp")) + transcript.TTL_SECONDS[tier]
    elif not tier and (call := transcript.last_call(path := string(handed, "transcript_path"))):
        tier = call.tier or transcript.cache_tier(path)
        expires_at = fastjson.epoch(call.timestamp) + transcript.TTL_SECONDS[tier]
    return {"tier": tier, "expires_at": expires_at} if tier in transcript.TTL_SECONDS else None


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
    """Only of a client routed to the daemon's port: `cachefixctl run` and gateways use others."""
    address = (
        os.environ.get("ANTHROPIC_BASE_URL", "").strip().lower().removeprefix("http://").partition("/")[0]
    )
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if host not in (*LOOPBACK, options.bind) or not port.isdecimal() or int(port) != options.port:
        return False
    import _socket

    def answers(family: int, address: str | tuple[bytes, int], question: bytes = b"") -> bool:
        connection = _socket.socket(family)
        try:
            connection.settimeout(PROBE_SECONDS)
            connection.connect(address)
            return not question or bool(connection.send(question) and connection.recv(1))
        except OSError:
            return False
        finally:
            connection.close()

    # Another proxy may have the port. Connecting proves nothing: systemd holds it for a dead daemon.
    question = f"GET /health HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n".encode()
    family = _socket.AF_INET6 if ":" in host else _socket.AF_INET
    return not (
        any(answers(_socket.AF_UNIX, path) for path in folders.control_sockets())
        or answers(family, (host.encode(), int(port)), question)
    )
