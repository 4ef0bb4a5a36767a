from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.notes import PendingNote, tell
from cachefixd.drift.types import Drift, Reworded
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import Repair


class ContextPin(Repair[EnabledByDefault]):
    name = "context-pin"
    summary = "Keeps the system prompt, git status, date and CLAUDE.md as first sent; appends what changed"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return tell(drift, model) if isinstance(drift, Reworded) else None
