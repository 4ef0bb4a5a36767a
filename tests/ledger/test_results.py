"""Passing over large tool results must give what parsing them gives."""

import json

import pytest

from cachefixctl.transcripts import results, scan
from cachefixctl.transcripts.calls import COMPACTION, MAIN
from tests.ledger.rows import assistant, attachment, encode, stamp, user, write

CODE = 'if (a) {"usage": [{"b": "}"}, {"c": "\\\\"}]}\n{}é' * 12


def result(outcome, **last):
    """In the client's own key order."""
    content = [{"tool_use_id": "toolu_1", "type": "tool_result", "content": CODE}]
    head = {"parentUuid": None, "type": "user", "message": {"role": "user", "content": content}}
    return encode([head | {"timestamp": stamp(0), "toolUseResult": outcome, **last}])


RESULTS = [
    result({"type": "text", "file": {"content": CODE, "numLines": 2}}),
    result({"structuredPatch": [{"lines": [CODE]}, {"lines": ["x"]}], "userModified": False}),
    result(f"Error: {CODE}."),
    result({"stdout": CODE}, version="2.1.358", gitBranch="main"),
]
FOLLOWERS = [
    encode([assistant("next", output=7)]),
    json.dumps(assistant("next", output=7), indent=1).replace("\n", "").encode() + b"\n",
    encode([attachment("date_change")]),
    encode([{"type": "queue-operation", "operation": "enqueue"}]),
    RESULTS[0],
]


@pytest.fixture(autouse=True)
def short_margin(monkeypatch):
    monkeypatch.setattr(results, "MARGIN", 110)


@pytest.fixture
def read(folder, monkeypatch):
    def read(data, large):
        monkeypatch.setattr(results, "LARGE", large)
        path = write(folder, "s", b"")
        path.write_bytes(data)
        with open(path, "rb") as file:
            return scan.scan(file, 0, len(data))

    return read


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_whole_result_is_recognised_wherever_its_text_is_cut(monkeypatch, ending):
    line = RESULTS[0].rstrip() + ending
    for margin in range(100, 160):
        monkeypatch.setattr(results, "MARGIN", margin)
        assert results.is_whole_result(b"x\n" + line + b"y", 2, 2 + len(line))


def test_a_large_compact_summary_is_still_an_event(read):
    summary = user([{"type": "text", "text": CODE}], isCompactSummary=True, toolUseResult=CODE)
    assert read(encode([summary]), 0)[0].pending == {MAIN: COMPACTION}


@pytest.mark.parametrize("line", RESULTS, ids=["read", "edit", "error", "newer client"])
@pytest.mark.parametrize("follower", FOLLOWERS, ids=["call", "spaced call", "event", "note", "result"])
def test_a_row_after_a_torn_result_goes_to_the_parser_wherever_the_tear_is(line, follower):
    for cut in range(1, len(line)):
        data = line[:cut] + follower
        assert not results.is_whole_result(data, 0, len(data)), data


@pytest.mark.parametrize("line", RESULTS, ids=["read", "edit", "error", "newer client"])
def test_each_torn_result_is_counted_and_no_whole_one(read, line):
    torn = [line[:cut] + b"\n" for cut in range(1, len(line) - 1)]
    assert read(line.join(torn), 0)[0].skipped == len(torn)


@pytest.mark.parametrize("block", [1, 100, 10**6])
def test_lines_longer_than_a_block_are_read_whole(read, monkeypatch, block):
    monkeypatch.setattr(scan, "BLOCK_BYTES", block)
    data = RESULTS[0] + FOLLOWERS[0] + RESULTS[1]
    whole, unfinished = read(data + RESULTS[2][:-9], 0)
    assert (whole.end, whole.skipped, [call.output for call in whole.calls]) == (len(data), 0, [7])
    assert (unfinished.start, unfinished.end, unfinished.skipped) == (len(data), len(data), 1)
