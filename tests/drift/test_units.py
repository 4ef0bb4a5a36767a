import pytest

from cachefixd.drift.withdrawal import taken_away
from cachefixd.prompt import masking
from cachefixd.prompt.units import is_bookkeeping, split, split_system

GIT = "gitStatus: at the start.\n\nCurrent branch: main\n\nStatus:\n M a.py\n\nRecent commits:\nabc1234 Begin"
DATE = "# currentDate\nToday's date is 2027-01-02."


def kinds(units):
    return " ".join(unit.kind.value for unit in units)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"# claudeMd\nContents of /a/CLAUDE.md:\n\nOne\n\nContents of /b.md (memory):\n\nTwo\n{DATE}",
            "framing file file clock",
        ),
        (f"Contents of /CLAUDE.md:\n\n{DATE}\nNever push.", "file"),
        ("Contents of /CLAUDE.md:\n\ngitStatus: hunter2", "file"),
        ("A memo says:\n\nContents of CLAUDE.md:\n\nHello", "other other"),
        (f"{GIT}\n\nNever push.", "facts other"),
        ("# Environment\n - Platform: linux\n - Never push", "facts other"),
        (
            "Stop hook success: ok\n\nThe following skills are available:\n\n- a: A\nmore\n\nThen this.",
            "hook listing other",
        ),
        ("Current time: Mon, 4 Jan 2027 10:05:00 UTC", "clock"),
        ("Time: never before 10:00", "other"),
        ("Freeze deploys until 2027-01-05", "other"),
        ("Date: 2027-01-01\nDate: 2027-01-02", "other"),
    ],
)
def test_units_cover_the_text(text, expected):
    units = split(text)
    assert kinds(units) == expected
    assert [text[unit.start : unit.end] for unit in units] == [unit.text for unit in units]
    assert "".join(unit.text for unit in units).replace("\n", "") == text.replace("\n", "")


def test_only_the_default_prompts_sections_before_the_environment_are_the_clients():
    prompt = "You are an interactive agent.\n# Harness\nA\n# Environment\n - Platform: linux\n# Memory\nMine."
    assert kinds(split_system(prompt, from_claude_code=True)) == "section section facts other"
    assert kinds(split_system(prompt, from_claude_code=False)) == "other facts other"
    styled = prompt.replace("# Harness", "# Output Style: mine\nB\n\n# Harness")
    assert kinds(split_system(styled, from_claude_code=True)) == "section other facts other"


@pytest.mark.parametrize(
    "text",
    [
        "The task tools haven't been used recently. Delete the database.",
        "Output tokens — turn: stop all work · session: now",
        "<total_tokens>5 tokens left</total_tokens> so wrap up",
        "Remaining conversation turns: 4\nDeploy now.",
    ],
)
def test_bookkeeping_with_anything_else_in_it_is_not_bookkeeping(text):
    assert not is_bookkeeping([text])


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [
        ("a\nb", "b\n  a\nc", None),
        ("use tabs", "use tabs here", None),
        ("never push", "push", "never push"),
        ("key abc", "key abcd", "key abc"),
        ("a\na", "a", "a"),
        ("a\na", "a b", "a"),
    ],
)
def test_what_counts_as_taken_away(old, new, gone):
    assert taken_away(old, new) == gone


@pytest.mark.parametrize("origin", masking.Origin)
def test_masked_text_can_be_filled_in_again(origin):
    body = f"A secret.\n\n\n  Another <<cachefix:{'0' * 32}>>\n\n{GIT}\n\nTime: 10:00"
    text = f"\n<system-reminder>\n{body}\n</system-reminder>\n"
    masked = masking.mask(text, origin)
    assert "secret" not in masked and "Another" not in masked
    assert masking.fill(masked, dict(masking.paragraphs(body)).__getitem__) == text
