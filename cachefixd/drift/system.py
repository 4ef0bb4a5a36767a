"""How the client changed its system prompt."""

from collections import Counter

from cachefixd.drift.types import Drift, Identity, News, Reworded, Role, Unrepairable, first_difference
from cachefixd.drift.withdrawal import taken_away
from cachefixd.edits import reasons
from cachefixd.prompt import wording
from cachefixd.prompt.head import HeadItem
from cachefixd.prompt.request import SYSTEM, Prompt
from cachefixd.prompt.units import Kind, Unit, split_system

IDENTITY_CHARACTERS = 200
QUOTED_CHARACTERS = 80
MOST_CLOCKS = 3

_WHOLE = "the system prompt"
# These give no instruction, so they can be told beside the user's words, on any model.
_NOT_INSTRUCTIONS = (Kind.FACTS, Kind.CLOCK, Kind.BOOKKEEPING)
# These have no name by which a note could point to them.
_NAMELESS = (Kind.FRAMING, Kind.HOOK, Kind.OTHER)


def compare_system(old: tuple[HeadItem, ...], new: tuple[HeadItem, ...], prompt: Prompt) -> list[Drift]:
    """`old` and `new` are the client's last two versions."""
    before, after = ([item.text for item in items] for items in (old, new))
    if before == after:
        raise Unrepairable(SYSTEM, reasons.UNRESTORABLE)
    drifts: list[Drift] = []
    subject = _WHOLE
    if prompt.from_claude_code and _opens_with_identity(before) and _opens_with_identity(after):
        was, now = before.pop(0), after.pop(0)
        subject = "the system prompt after its first line"
        if was != now:
            role: Role = "system" if prompt.capabilities.system_messages else "user"
            drifts.append(
                Identity(SYSTEM, (News("replaced", "the system prompt's first line", role, now),), now)
            )
    if before != after:
        news = _compare_blocks(before, after, subject, prompt.from_claude_code)
        drifts.append(Reworded(SYSTEM, tuple(news), first_difference("\n".join(before), "\n".join(after))))
    return drifts


def _opens_with_identity(texts: list[str]) -> bool:
    first = texts[0] if len(texts) > 1 else ""
    return first.startswith("You are ") and "\n" not in first and len(first) <= IDENTITY_CHARACTERS


def _compare_blocks(before: list[str], after: list[str], subject: str, from_claude_code: bool) -> list[News]:
    # As when an older client asks for a summary: the same messages, put to another use.
    if any(map(wording.DEFAULT_PROMPT.match, before)) and not any(map(wording.DEFAULT_PROMPT.match, after)):
        raise Unrepairable(SYSTEM, reasons.REPLACED, after[0])
    if clocks := _clock_changes("\n".join(before), "\n".join(after)):
        return clocks
    old, new = (
        [split_system(text, from_claude_code=from_claude_code) for text in texts] for texts in (before, after)
    )
    guarded = "\n".join(
        unit.text for units in old for unit in units if not unit.may_be_kept(from_claude_code)
    )
    if line := taken_away(guarded, "\n".join(after)):
        raise Unrepairable(SYSTEM, reasons.WITHDRAWN, line)
    if after[: len(before)] == before:
        return [News("added", f"the end of {_WHOLE}", "system", "\n\n".join(after[len(before) :]))]
    openings = [text.strip().partition("\n")[0][:QUOTED_CHARACTERS] for text in before]
    whole = [News("replaced", subject, "system", "\n\n".join(after))]
    if len(before) != len(after):
        return whole
    news: list[News] = []
    lines = Counter("\n".join(before).split("\n"))
    for was, now, old_units, new_units, opening in zip(before, after, old, new, openings, strict=True):
        if was == now:
            continue
        changed = _changed_units(was, now, old_units, new_units)
        if changed is not None and all(
            each.action != "clock" or lines[each.subject] == 1 for each in changed
        ):
            news += changed
        elif len(before) == 1 or "\n".join(before).count(opening) > 1:
            return whole
        else:
            news.append(News("replaced", f'the block of {_WHOLE} that begins "{opening}"', "system", now))
    return news


def _clock_changes(was: str, now: str) -> list[News]:
    """The news, if all that changed is the date or time in a few lines that say what it is now."""
    old, new = was.split("\n"), now.split("\n")
    changed = [(a, b) for a, b in zip(old, new, strict=False) if a != b]
    if len(old) != len(new) or len(changed) > MOST_CLOCKS:
        return []
    for a, b in changed:
        only_the_time = wording.DATE_OR_TIME.sub("", a) == wording.DATE_OR_TIME.sub("", b)
        if not (only_the_time and wording.MENTIONS_NOW.search(a) and old.count(a) == 1):
            return []
    return [News("clock", a.rstrip("\r"), "user", b.rstrip("\r")) for a, b in changed]


def _changed_units(was: str, now: str, old: list[Unit], new: list[Unit]) -> list[News] | None:
    """None unless the named units are all that changed, and each is still in its place."""
    old_named, new_named = _named(old), _named(new)
    same_units = [unit[:2] for unit in old_named] == [unit[:2] for unit in new_named]
    if not same_units or _between(was, old_named) != _between(now, new_named):
        return None
    return [_news(a, b) for a, b in zip(old_named, new_named, strict=True) if a.text != b.text]


def _named(units: list[Unit]) -> list[Unit]:
    names = Counter(unit.name for unit in units)
    return [unit for unit in units if unit.kind not in _NAMELESS and names[unit.name] == 1]


def _between(text: str, units: list[Unit]) -> list[str]:
    starts, ends = [0, *(unit.end for unit in units)], [*(unit.start for unit in units), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _news(old: Unit, new: Unit) -> News:
    role: Role = "user" if new.kind in _NOT_INSTRUCTIONS else "system"
    if new.kind in (Kind.CLOCK, Kind.BOOKKEEPING):
        return News("clock", old.last_line, role, new.last_line)
    return News("replaced", f"{new.name} in {_WHOLE}", role, new.text)
