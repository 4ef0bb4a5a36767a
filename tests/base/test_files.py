import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachefixd.base.files import write_atomically
from cachefixd.base.jsonl import append_row, timestamp


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_and_its_folders_are_owner_only(home):
    write_atomically(home / "a/b/c", b"one ", memoryview(b"two"))
    assert (home / "a/b/c").read_bytes() == b"one two"
    assert [mode(home / name) for name in ("a", "a/b", "a/b/c")] == [0o700, 0o700, 0o600]


def test_a_link_stays_and_its_target_keeps_its_mode(home):
    (home / "target").touch()
    (home / "target").chmod(0o644)
    (home / "link").symlink_to("target")
    write_atomically(home / "link", b"new", durable=True)
    assert (home / "link").is_symlink()
    assert ((home / "target").read_bytes(), mode(home / "target")) == (b"new", 0o644)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(home):
    write_atomically(home / "a/file", b"old")
    with pytest.raises(TypeError):
        write_atomically(home / "a/file", b"half", None)
    assert os.listdir(home / "a") == ["file"] and (home / "a/file").read_bytes() == b"old"


def test_rows_appended_at_once_stay_whole(home):
    rows = [{"number": number, "text": "x" * 5000} for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append_row, [home / "rows"] * len(rows), rows))
    written = map(json.loads, (home / "rows").read_text().splitlines())
    assert sorted(written, key=lambda row: row["number"]) == rows


@pytest.mark.parametrize(
    ("before", "kept"),
    [(b'{}\n{"cut":"'.ljust(4096, b"x"), b"{}\n"), (b"{}\nsomeone's note", b"{}\nsomeone's note\n")],
    ids=["a row cut by a kill", "other text"],
)
def test_an_unfinished_last_line_does_not_spoil_the_next(home, before, kept):
    (home / "rows").write_bytes(before)
    append_row(home / "rows", {"a": 1})
    assert (home / "rows").read_bytes() == kept + b'{"a":1}\n'


def test_a_timestamp_is_in_utc():
    assert timestamp(86_400.25) == "1970-01-02T00:00:00.250Z"
