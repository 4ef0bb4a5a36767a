"""Reading usage from a response on its way to the client."""

import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from cachefixd.accounting.decoding import Sink, decoder
from cachefixd.api.usage import Usage
from cachefixd.proxy.messages import Headers, header

# Each is many times what the longest reply needs.
MAX_EVENT_BYTES = 1 << 20
MAX_UNSTREAMED_BYTES = 16 << 20
MAX_DECODED_BYTES = 64 << 20

_PROOF = re.compile(rb'"(?:signature": ?"|id": ?"(?=\w*toolu_))([\w+/=-]+)"')
_BILLED_APART = ("compaction", "advisor_message")

_Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)] | None


class ResponseUsage(msgspec.Struct, kw_only=True):
    usage: Usage | None = None
    model: str | None = None
    # The reply's first signature or tool-use id, by which a fork of the conversation is known.
    proof: str | None = None
    failed: bool = False  # the stream held an error event


class _Writes(msgspec.Struct):
    ephemeral_5m_input_tokens: _Count = None
    ephemeral_1h_input_tokens: _Count = None


class _ServerTools(msgspec.Struct):
    web_search_requests: _Count = None


class _Counts(msgspec.Struct):
    input_tokens: _Count = None
    output_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    cache_creation: _Writes | None = None
    server_tool_use: _ServerTools | None = None
    speed: str | None = None
    inference_geo: str | None = None
    service_tier: str | None = None

    def given(self) -> dict[str, Any]:
        """The fields of `Usage` that this has a value for."""
        writes = self.cache_creation or _Writes()
        fields = {
            "input": self.input_tokens,
            "output": self.output_tokens,
            "cache_read": self.cache_read_input_tokens,
            "cache_write": self.cache_creation_input_tokens,
            "cache_write_5m": writes.ephemeral_5m_input_tokens,
            "cache_write_1h": writes.ephemeral_1h_input_tokens,
            "web_searches": (self.server_tool_use or _ServerTools()).web_search_requests,
            "speed": self.speed,
            "inference_geo": self.inference_geo,
            "service_tier": self.service_tier,
        }
        return {name: value for name, value in fields.items() if value is not None}


class _Iteration(_Counts):
    type: str = ""
    model: str | None = None


class _WireUsage(_Counts):
    iterations: list[_Iteration] | None = None

    def given(self) -> dict[str, Any]:
        fields = super().given()
        passes = [(each, Usage(**each.given())) for each in self.iterations or ()]
        if extras := [(each.model, usage) for each, usage in passes if each.type in _BILLED_APART]:
            fields["extras"] = tuple(extras)
        if len(prompts := [usage.context for each, usage in passes if each.type == "message"]) > 1:
            fields["last_prompt"] = prompts[-1]
        return fields


class _Message(msgspec.Struct):
    model: str | None = None
    usage: _WireUsage | None = None


class _Event(_Message):
    type: str = ""
    message: _Message | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class UsageTap:
    """Feed it a response's chunks as they are relayed. What it cannot read, it gives up on quietly."""

    def __init__(self, headers: Headers) -> None:
        self._reading = ResponseUsage()
        self._pending = bytearray()
        self._streamed = "text/event-stream" in (header(headers, b"content-type") or "").lower()
        self._write: Sink | None = None
        # A decoder is imported at its first use, which takes a descriptor and files that an upgrade replaces.
        with suppress(ValueError, OSError, ImportError):
            sink = self._scan if self._streamed else self._collect
            self._write = decoder(header(headers, b"content-encoding"), sink, MAX_DECODED_BYTES)

    def feed(self, chunk: bytes) -> None:
        try:
            if self._write:
                self._write(chunk)
        except Exception:
            self._write = None
            self._pending.clear()

    def finish(self) -> ResponseUsage:
        """What was read. A stream that was cut short gives the usage reported up to then."""
        if self._streamed:
            self._read_events(self._pending)
        else:
            self._read(self._pending)
            self._find_proof(self._pending)
        self._write = None  # frees the decompressor now, not at the next garbage collection
        self._pending.clear()
        return self._reading

    def _collect(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) > MAX_UNSTREAMED_BYTES:
            raise ValueError("the reply is too large")

    def _scan(self, data: bytes) -> None:
        pending = self._pending
        self._reading.failed |= data.startswith(b"event: error") or b"\nevent: error" in data
        # Nearly every chunk is whole events of text, in which a quote would be escaped.
        if not pending and data.endswith(b"\n\n") and data.find(b'"usage"') < 0:
            self._find_proof(data)
            return
        searched = max(len(pending) - 1, 0)
        pending += data.replace(b"\r", b"")
        end = pending.rfind(b"\n\n", searched)
        if end >= 0:
            self._find_proof(pending)
            if pending.find(b'"usage"', 0, end) >= 0:
                self._read_events(pending[:end])
            del pending[: end + 2]
        elif len(pending) > MAX_EVENT_BYTES:
            del pending[:-1]

    def _find_proof(self, events: bytes | bytearray) -> None:
        if self._reading.proof is None and (found := _PROOF.search(events)):
            self._reading.proof = found[1].decode()

    def _read_events(self, events: bytearray) -> None:
        for event in events.split(b"\n\n"):
            if b'"usage"' in event:
                self._read(b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:")))

    def _read(self, document: bytes | bytearray) -> None:
        try:
            event = _decode_event(document)
        except (ValueError, RecursionError):
            return
        if self._streamed and event.type not in ("message_start", "message_delta"):
            return
        message, reading = event.message or event, self._reading
        reading.model = message.model or reading.model
        if message.usage:
            # Counts are cumulative, and a later event may leave some out.
            reading.usage = msgspec.structs.replace(reading.usage or Usage(), **message.usage.given())


def decode_body(headers: Headers, body: bytes, limit: int = MAX_EVENT_BYTES) -> bytes:
    """A small body without its content-encoding. One that is damaged or over `limit` is cut short."""
    decoded = bytearray()
    with suppress(Exception):
        decoder(header(headers, b"content-encoding"), decoded.extend, limit)(body)
    return bytes(decoded)
