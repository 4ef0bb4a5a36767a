"""What reading usage on the side costs, beside parsing every event: python -m bench.usage_tap"""

import json
import timeit
import zlib

from cachefixd.accounting.tap import UsageTap

EVENTS = 5000


def events():
    text = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a few words"}}
    for event in (
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        *[text] * EVENTS,
        {"type": "message_delta", "usage": {"output_tokens": EVENTS}},
    ):
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def tap(chunks, encoding):
    reader = UsageTap([(b"content-type", b"text/event-stream"), (b"content-encoding", encoding)])
    for chunk in chunks:
        reader.feed(chunk)
    assert reader.finish().usage.output == EVENTS


def parse(chunks):
    for chunk in chunks:
        json.loads(chunk.partition(b"data: ")[2])


def microseconds(function, *arguments):
    return min(timeit.repeat(lambda: function(*arguments), number=1, repeat=9)) / EVENTS * 1e6


def main():
    whole = list(events())
    stream, packer = b"".join(whole), zlib.compressobj(wbits=31)
    cases = {
        "an event a chunk": (whole, b"identity"),
        "split anywhere": ([stream[at : at + 100] for at in range(0, len(stream), 100)], b"identity"),
        "gzip": ([packer.compress(each) + packer.flush(zlib.Z_SYNC_FLUSH) for each in whole], b"gzip"),
    }
    baseline = microseconds(parse, whole)
    for name, case in cases.items():
        cost = microseconds(tap, *case)
        print(f"{name:17} {cost:5.2f} µs an event, {cost / baseline:.2f} of json.loads on each")


if __name__ == "__main__":
    main()
