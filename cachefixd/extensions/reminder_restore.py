from dataclasses import replace

from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.lines import Zone
from cachefixd.drift.notes import PendingNote, tell
from cachefixd.drift.types import Drift, Reminders
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import Repair


class ReminderRestore(Repair[EnabledByDefault]):
    name = "reminder-restore"
    summary = "Keeps reminders that the client prunes from mid-history, and moves slipped-in ones to the end"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        if not isinstance(drift, Reminders):
            return None
        # A pruned reminder was true in its turn, and a counter from back then is no news now.
        # A system message, though, binds until the model hears that it has gone.
        added = [line for line in drift.added if line.zone is not Zone.BOOKKEEPING]
        removed = [line for line in drift.removed if line.zone is not Zone.BOOKKEEPING]
        removed = [line for line in removed if added or line.role == "system"]
        return tell(replace(drift, removed=removed, added=added), system_messages=model.system_messages)
