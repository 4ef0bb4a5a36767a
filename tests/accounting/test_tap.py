import gzip
import json
import random
import sys
import tracemalloc
import zlib

import brotli
import pytest

from cachefixd.accounting.tap import ResponseUsage, UsageTap, decode_body
from cachefixd.api.usage import Usage

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENCODERS = {
    "identity": bytes,
    "gzip": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: zstd.compress(data[:99]) + zstd.compress(data[99:]),
    "GZIP, br": lambda data: brotli.compress(gzip.compress(data), quality=1),
}
COUNTS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}
START = {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 7, "output_tokens": 1}}}
END = {"type": "message_delta", "usage": {"output_tokens": 9}}
DECOYS = ['"usage":{"output_tokens":666}', f"\n\ndata: {json.dumps(END)}\n\n", "é日本🙂\r\n", "x" * 70_000]


def headers(encoding="identity", kind="text/event-stream; charset=utf-8"):
    return [(b"Content-Type", kind.encode()), (b"Content-Encoding", encoding.encode())]


def sse(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def read(chunks, *options):
    tap = UsageTap(headers(*options))
    for chunk in chunks:
        tap.feed(chunk)
    return tap.finish()


def split(rng, data):
    cuts = sorted(rng.randrange(len(data)) for _ in range(rng.choice([0, 3, 200])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def random_stream(rng):
    def counts():
        return {key: rng.choice([None, rng.randrange(1, 10**6)]) for key in rng.sample(list(COUNTS), 3)}

    events = [{"type": "message_start", "message": {"model": f"m{rng.random()}", "usage": counts()}}]
    for _ in range(rng.randrange(12)):
        choices = [
            {"type": "ping"},
            {"type": "content_block_delta", "delta": {"text": rng.choice(DECOYS)}},
            {"type": "content_block_start", "content_block": {"input": {"usage": counts()}}},
            {"type": "yet_unknown", "usage": counts()},
            {"type": "message_delta", "usage": counts()},
        ]
        events.append(rng.choice(choices))
    lines = []
    for event in events:
        data = json.dumps(event, ensure_ascii=False, indent=rng.choice([None, None, 1]))
        prefix = rng.choice(["data: ", "data:"])
        lines += [*rng.choice([[], [": comment"]]), f"event: {event['type']}"]
        lines += [*(prefix + line for line in data.split("\n")), ""]
    newline = rng.choice(["\n", "\r\n"])
    return events, "".join(line + newline for line in lines).encode()


@pytest.mark.parametrize("encoding", ENCODERS)
def test_agrees_with_reading_every_event(encoding):
    rng = random.Random(encoding)
    for _ in range(150):
        events, stream = random_stream(rng)
        given = [events[0]["message"], *(event for event in events if event["type"] == "message_delta")]
        counts = {COUNTS[key]: n for each in given for key, n in each["usage"].items() if n is not None}
        expected = ResponseUsage(usage=Usage(**counts), model=given[0]["model"], cut_short=len(given) == 1)
        assert read(split(rng, ENCODERS[encoding](stream)), encoding) == expected


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_split_at_any_byte(newline):
    stream = sse(START, {"type": "ping"}, END).replace(b"\n", newline)
    for at in range(len(stream)):
        assert read([stream[:at], stream[at:]]).usage == Usage(input=7, output=9)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_damaged_bytes_never_raise(encoding):
    rng = random.Random(encoding)
    outcomes = set()
    for _ in range(200):
        data = bytearray(ENCODERS[encoding](sse(START, END)))
        data[rng.randrange(len(data))] = rng.randrange(256)
        usage = read(split(rng, bytes(data)), encoding).usage
        outcomes.add(usage == Usage(input=7, output=9))
    assert False in outcomes


@pytest.mark.parametrize("encoding", ENCODERS)
def test_an_unstreamed_reply(encoding):
    usage = {
        "input_tokens": 1,
        "cache_creation_input_tokens": 5,
        "cache_creation": {"ephemeral_5m_input_tokens": 2, "ephemeral_1h_input_tokens": 3},
        "server_tool_use": {"web_search_requests": 4},
        "speed": "fast",
        "inference_geo": "us",
    }
    body = json.dumps({"type": "message", "model": "m", "content": DECOYS * 3, "usage": usage}).encode()
    reading = read(split(random.Random(0), ENCODERS[encoding](body)), encoding, "application/json")
    writes = {"cache_write": 5, "cache_write_5m": 2, "cache_write_1h": 3}
    assert reading.usage == Usage(input=1, **writes, web_searches=4, speed="fast", inference_geo="us")
    assert reading.model == "m"


def test_compaction_and_advisors_are_billed_apart():
    iterations = [
        {"type": "compaction", "input_tokens": 100},
        {"type": "message", "input_tokens": 3},
        {"type": "advisor_message", "model": "big", "output_tokens": 20},
        {"type": "message", "input_tokens": 4},
    ]
    usage = read([sse(START, {"type": "message_delta", "usage": {"iterations": iterations}})]).usage
    assert usage.extras == ((None, Usage(input=100)), ("big", Usage(output=20)))
    assert (usage.input, usage.last_prompt) == (7, 4)


def wire(fresh=0, write=0, read=0, output=0, **more):
    names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    return dict(zip(names, (fresh, write, read, output), strict=True)) | more


def streamed(first, last, *between, **delta):
    start = {"type": "message_start", "message": {"model": "claude-fable-5", "usage": first}}
    return read([sse(event) for event in (start, *between, END | {"usage": last, "delta": delta})])


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (wire(output=9), (5, 900, 7000, 9)),
        (wire(fresh=5, output=9), (5, 900, 7000, 9)),
        (wire(cache_creation={"ephemeral_1h_input_tokens": 0}), (5, 900, 7000, 1)),
        (wire(write=905, read=7000, output=9), (0, 905, 7000, 9)),
    ],
)
def test_a_zero_in_the_last_event_counts_only_if_the_tokens_moved(last, expected):
    first = wire(5, 900, 7000, 1, cache_creation={"ephemeral_1h_input_tokens": 900})
    usage = streamed(first, last).usage
    assert (usage.input, usage.cache_write, usage.cache_read, usage.output) == expected
    assert usage.cache_write_1h == 900


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("output", "category", "billed"), [(600, "cyber", True), (0, "cyber", False), (0, "bio", True)]
)
def test_a_declined_attempt_is_billed_at_its_own_model(stream, output, category, billed):
    declined, served = wire(5, 12_000, 300_000, output), wire(5, 0, 312_000, 2000)
    attempts = [
        declined | {"type": "message", "model": "claude-fable-5"},
        served | {"type": "fallback_message", "model": "claude-opus-4-8"},
    ]
    block, last = {"type": "fallback", "trigger": {"category": category}}, served | {"iterations": attempts}
    if stream:
        reading = streamed(declined, last, {"type": "content_block_start", "content_block": block})
    else:
        reading = read([json.dumps({"content": [block], "usage": last}).encode()], "", "application/json")
    extra = ("claude-fable-5", Usage(input=5, cache_write=12_000, cache_read=300_000, output=output))
    assert reading.model == "claude-opus-4-8"
    assert reading.usage == Usage(input=5, cache_read=312_000, output=2000, extras=(extra,) * billed)


@pytest.mark.parametrize(
    ("output", "category", "billed"), [(0, None, 0), (0, "cyber", 0), (0, "bio", 500), (30, "cyber", 500)]
)
def test_most_refusals_before_any_output_are_free(output, category, billed):
    stop = {"stop_reason": "refusal", "stop_details": {"category": category}}
    usage = streamed(wire(500, output=1), {"output_tokens": output}, **stop).usage
    assert (usage.context, usage.output, usage.prompt) == (billed, output, 500)


def test_what_the_api_says_about_its_cache():
    changes = [{"type": "thinking_dropped", "reason": "why"}, {"type": "thinking_mismatch_allowed"}]
    said = {"id": "msg_1", "input_transformations": changes, "diagnostics": ["an unknown shape"]}
    edits = {"applied_edits": [{"cleared_input_tokens": 40}, {"cleared_input_tokens": 2}]}
    reading = read([sse(START | {"message": START["message"] | said}, END | {"context_management": edits})])
    assert (reading.message_id, reading.dropped_thinking, reading.cleared_tokens) == ("msg_1", 1, 42)
    assert reading.usage == Usage(input=7, output=9)


def test_a_cut_stream_keeps_what_was_reported():
    assert read([sse(START, END)[:-9]]).usage == Usage(input=7, output=1)


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b'{"type":"error"}', b'{"usage":{"input_tokens":-1}}', b'{"x":' + b"[" * 100_000],
    ids=lambda body: repr(body[:20]),
)
def test_a_reply_without_usage(body):
    assert read([body], "identity", "application/json") == ResponseUsage()


def test_an_unknown_encoding_is_left_unread():
    assert read([sse(START)], "compress") == ResponseUsage()


@pytest.mark.parametrize("encoding", ["deflate", "br", "zstd"])
def test_a_huge_event_takes_little_memory_and_hides_nothing(encoding):
    body = ENCODERS[encoding](sse(START, {"type": "content_block_delta", "text": "x" * 20_000_000}, END))
    tracemalloc.start()
    usage = read([body], encoding).usage
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert usage == Usage(input=7, output=9)
    assert peak < 4_000_000


@pytest.mark.parametrize("encoding", ENCODERS)
def test_decoding_a_whole_body(encoding):
    body = b"refused " * 50_000
    assert decode_body(headers(encoding), ENCODERS[encoding](body)) == body
    if encoding != "identity":
        assert len(decode_body(headers(encoding), ENCODERS[encoding](body), limit=100_000)) <= 100_000
        assert decode_body(headers(encoding), b"\xff" * 50) == b""


def test_an_error_event_is_noticed_wherever_the_stream_is_split():
    delta = {"type": "content_block_delta", "delta": {"text": "\nevent: error"}}
    stream = sse(delta, {"type": "error", "error": {"type": "overloaded_error"}})
    assert all(read([stream[:at], stream[at:]]).failed for at in range(len(stream)))
    assert not read([sse(delta, delta)]).failed
