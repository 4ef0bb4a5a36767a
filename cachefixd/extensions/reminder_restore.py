from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.notes import PendingNote, tell
from cachefixd.drift.types import Drift, Reminders
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import Repair


class ReminderRestore(Repair[EnabledByDefault]):
    name = "reminder-restore"
    summary = "Keeps reminders that the client prunes from mid-history, and moves slipped-in ones to the end"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return tell(drift, model) if isinstance(drift, Reminders) else None
