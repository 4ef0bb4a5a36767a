"""Repairs for the two blocks that open the system prompt: the attribution block and the identity line."""

from cachefixd.api.models import ModelCapabilities
from cachefixd.drift.notes import PendingNote, tell
from cachefixd.drift.types import Drift, Fingerprint, Identity
from cachefixd.extension_api.base import DisabledByDefault, EnabledByDefault
from cachefixd.extension_api.kinds import Repair


class IdentityNormalization(Repair[EnabledByDefault]):
    name = "identity-normalization"
    summary = "Keeps the identity line that the conversation began with"
    options_type = EnabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return tell(drift, model) if isinstance(drift, Identity) else None


class FingerprintStrip(Repair[DisabledByDefault]):
    name = "fingerprint-strip"
    summary = "Keeps the conversation's first cc_version suffix, for upstreams that cache that block"
    options_type = DisabledByDefault

    def notes_for(self, drift: Drift, model: ModelCapabilities) -> list[PendingNote] | None:
        return [] if isinstance(drift, Fingerprint) else None
