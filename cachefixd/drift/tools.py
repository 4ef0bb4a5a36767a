"""How the client changed its tools, and which list keeps the prefix as it was."""

from collections.abc import Iterator
from typing import Any

from cachefixd.drift import lines
from cachefixd.drift.lines import Zone
from cachefixd.drift.types import Drift, Redescribed, ToolChange, ToolsReordered, Unrepairable
from cachefixd.edits import reasons
from cachefixd.journal.records import TurnRecord
from cachefixd.prompt.head import HeadItem
from cachefixd.prompt.rawjson import dumps, patch
from cachefixd.prompt.request import TOOLS

Tools = tuple[HeadItem, ...]


def compare_tools(sent: Tools, old: Tools, new: Tools, turns: list[TurnRecord]) -> tuple[Tools, list[Drift]]:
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
            drifts += _compare_bound(ours[name], was, now, amended=name in amended)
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
    ours: HeadItem, was: HeadItem | None, now: HeadItem | None, *, amended: bool
) -> Iterator[Drift]:
    if now is None:
        yield ToolChange(TOOLS, "removed", ours)
        return
    known, current = _definition(was or ours), _definition(now)
    zone = Zone.MCP if now.name.startswith("mcp__") else Zone.OTHER
    if zone is Zone.MCP:
        if was is None and amended:  # a note may hold text that it has come back without
            raise Unrepairable(TOOLS, reasons.MCP_WITHDRAWN)
        _refuse_withdrawn(known, current)
    texts = (definition.pop("description", "") for definition in (known, current))
    old, new = (lines.paragraphs(text, TOOLS, "user", zone) for text in texts)
    removed, added, _ = lines.compare(old, new)
    if dumps(known) != dumps(current) or (was is None and (amended or removed or added)):
        yield ToolChange(TOOLS, "redefined", now)
    elif was is None:
        yield ToolChange(TOOLS, "added", now)
    elif removed or added:
        yield Redescribed(TOOLS, f"the description of the tool {now.name}", removed, added, now)


def _definition(tool: HeadItem) -> dict[str, Any]:
    return {key: value for key, value in sorted(tool.json.value.items()) if key != "defer_loading"}


def _refuse_withdrawn(old: Any, new: Any) -> None:
    """Looks at the descriptions that both definitions have, those of parameters too."""
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not isinstance(old, dict) or not isinstance(new, dict):
        return
    if isinstance(text := old.get("description"), str):
        before, after = (
            lines.paragraphs(str(each), TOOLS, "user", Zone.MCP)
            for each in (text, new.get("description", ""))
        )
        if lines.withdrawn(lines.compare(before, after).removed, after):
            raise Unrepairable(TOOLS, reasons.MCP_WITHDRAWN)
    for key in old.keys() & new.keys():
        _refuse_withdrawn(old[key], new[key])
