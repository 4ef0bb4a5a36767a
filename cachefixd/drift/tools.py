"""How the client changed its tools, and which list keeps the prefix as it was."""

from collections.abc import Iterator
from typing import Any

from cachefixd.drift.types import (
    Drift,
    News,
    Redescribed,
    ToolChange,
    ToolsReordered,
    Unrepairable,
    first_difference,
)
from cachefixd.drift.withdrawal import as_text, taken_away
from cachefixd.edits import reasons
from cachefixd.journal.records import TurnRecord
from cachefixd.prompt import reminders, wording
from cachefixd.prompt.head import HeadItem
from cachefixd.prompt.rawjson import dumps, patch
from cachefixd.prompt.request import TOOLS

Tools = tuple[HeadItem, ...]


def compare_tools(
    sent: Tools, old: Tools, new: Tools, turns: list[TurnRecord], *, from_claude_code: bool
) -> tuple[Tools, list[Drift]]:
    """`old` and `new` are the client's lists. Gives the list to send, and what must be told."""
    ours, before, after = ({tool.name: tool for tool in tools} for tools in (sent, old, new))
    if len(after) < len(new) or len(ours) < len(sent):
        raise Unrepairable(TOOLS, reasons.ODD_TOOLS)
    notes = [note for record in turns for note in record.notes if note.tool]
    # Deferred tools are outside the prefix until something refers to them.
    bound = {name for record in turns for part in record.parts for name in part.references}
    bound.update(note.tool for note in notes)
    bound.update(tool.name for tool in sent if not tool.deferred)
    amended = {note.tool for note in notes if note.type == "text" or b'"tool_definition"' in note.block.data}

    drifts: list[Drift] = []
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was and now and was.digest == now.digest:
            continue
        if name in bound and name in ours:
            built_in = from_claude_code and not name.startswith("mcp__") and name != wording.PROGRAMS_TOOL
            drifts += _compare_bound(ours[name], was, now, amended=name in amended, built_in=built_in)
        elif now is None:
            ours.pop(name, None)
        elif now.deferred:
            ours[name] = now
        else:
            ours[name] = HeadItem.of(patch(now.json.data, ("defer_loading",), b"true"))
            drifts.append(ToolChange(TOOLS, "added", now))
    for drift in drifts:
        if isinstance(drift, ToolChange) and "input_schema" not in drift.tool.json.value:
            raise Unrepairable(TOOLS, reasons.ODD_TOOLS, drift.excerpt)

    def prefix(tools: Tools) -> list[bytes]:
        referred = sorted(tool.digest for tool in tools if tool.deferred and tool.name in bound)
        return [tool.digest for tool in tools if not tool.deferred] + referred

    kept = tuple(ours.values())
    if prefix(kept) == prefix(new):
        return new, drifts
    return kept, drifts or ([ToolsReordered(TOOLS)] if prefix(old) != prefix(new) else [])


def _compare_bound(
    ours: HeadItem, was: HeadItem | None, now: HeadItem | None, *, amended: bool, built_in: bool
) -> Iterator[Drift]:
    """For a tool that is in the prefix. `was` is None if it returns; `amended` if a note has changed it."""
    if now is None:
        yield ToolChange(TOOLS, "removed", ours)
        return
    if was is None and amended and not built_in:  # a note may hold text that it has come back without
        raise Unrepairable(TOOLS, reasons.WITHDRAWN, now.name)
    known, current = _definition(was or ours), _definition(now)
    guarded = (
        "\n".join(wording.USER_TEXT_IN_TOOL.findall(str(known.get("description"))))
        if built_in
        else as_text(known)
    )
    if line := taken_away(guarded, as_text(current)):
        raise Unrepairable(TOOLS, reasons.WITHDRAWN, line)
    old, new = (str(definition.pop("description", "")) for definition in (known, current))
    if (
        dumps(known) != dumps(current)
        or (was is None and (amended or old != new))
        or (old != new and reminders.ends_wrapper(new))
    ):
        yield ToolChange(TOOLS, "redefined", now)
    elif was is None:
        yield ToolChange(TOOLS, "added", now)
    elif old != new:
        news = News("replaced", f"the description of the tool {now.name}", "user", new)
        yield Redescribed(TOOLS, (news,), first_difference(old, new), tool=now)


def _definition(tool: HeadItem) -> dict[str, Any]:
    return {key: value for key, value in sorted(tool.json.value.items()) if key != "defer_loading"}
