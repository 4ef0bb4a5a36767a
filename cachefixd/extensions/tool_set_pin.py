from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.notes import PendingNote
from cachefixd.drift.types import Drift, ToolChange, ToolsReordered, Unrepairable
from cachefixd.edits.reasons import Reason
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import Repair

BY_REFERENCE = "mid-conversation-tool-changes-2026-07-01"
BY_DEFINITION = "inline-tools-2026-09-15"
NO_TOOL_CHANGES = Reason(
    "the tools changed, and this model takes no tool changes in mid-conversation",
    "Resume with the same tools, turn on tool search, or use Opus 4.8, Sonnet 5.5 or later.",
)


class ToolSetPin(Repair[EnabledByDefault]):
    name = "tool-set-pin"
    summary = "Keeps the tool list as first sent; tools come and go by mid-conversation tool changes"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        if isinstance(drift, ToolsReordered):
            return []
        if not isinstance(drift, ToolChange):
            return None
        if not model.tool_changes:
            raise Unrepairable(drift.slot, NO_TOOL_CHANGES, drift.excerpt)
        if drift.action == "redefined":
            definition = {
                key: value for key, value in drift.tool.json.value.items() if key != "defer_loading"
            }
            tool = {"type": "tool_definition", "definition": definition}
            return [PendingNote("system", {"type": "tool_addition", "tool": tool}, BY_DEFINITION)]
        kind = "tool_removal" if drift.action == "removed" else "tool_addition"
        reference = {"type": "tool_reference", "name": drift.tool.name}
        return [PendingNote("system", {"type": kind, "tool": reference}, BY_REFERENCE)]
