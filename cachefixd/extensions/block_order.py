"""Content that only moved is no news, so these two repairs have nothing to tell."""

from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.notes import PendingNote
from cachefixd.drift.types import Drift, Rearranged
from cachefixd.extension_api.base import EnabledByDefault
from cachefixd.extension_api.kinds import Repair
from cachefixd.extension_api.variables import Variable, opposite


class BlockRelocation(Repair[EnabledByDefault]):
    name = "block-relocation"
    summary = "Keeps injected blocks and parallel results where, and as, they were first sent"
    variables = (Variable("CACHE_FIX_SKIP_RELOCATE", "enabled", opposite),)
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return [] if isinstance(drift, Rearranged) and not drift.opening else None


class FreshSessionSort(Repair[EnabledByDefault]):
    name = "fresh-session-sort"
    summary = "Keeps the first message's block order when the second request has another"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return [] if isinstance(drift, Rearranged) and drift.opening else None
