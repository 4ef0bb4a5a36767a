"""The attribution block goes as the client wrote it, unless a repair has pinned its fingerprint."""

from collections import Counter
from typing import Any, NamedTuple

from cachefixd.drift.types import Fingerprint
from cachefixd.edits.draft import Activity, Draft
from cachefixd.extension_api.kinds import Repair
from cachefixd.journal.records import RequestRecord
from cachefixd.prompt.head import CC_VERSION
from cachefixd.prompt.request import SYSTEM


class BillingHeader(NamedTuple):
    block: bytes | None  # what is sent
    fingerprint: str = ""  # the `cc_version` in it
    pinned_by: str = ""


def decide(draft: Draft, parent: RequestRecord | None, repairs: list[Repair[Any]]) -> BillingHeader:
    block = draft.prompt.billing
    found = CC_VERSION.search(block or b"")
    if not block or not found:
        return BillingHeader(block)
    as_sent = BillingHeader(block, found[0].decode())
    # Only the suffix is ever pinned. The version itself is never misstated.
    if not parent or parent.fingerprint.rpartition(".")[0] != found[1].decode():
        return as_sent
    pinned_by = parent.fingerprint_pinned_by
    if not pinned_by and as_sent.fingerprint != parent.fingerprint:
        for repair in repairs:
            with repair.guarded():
                if repair.notes_for(Fingerprint(SYSTEM), draft.prompt.capabilities) is not None:
                    pinned_by, line = repair.name, f"[{repair.name}] kept {parent.fingerprint}"
                    draft.activities.append(
                        Activity(pinned_by, edited=True, counts=Counter(repaired=1), lines=[line])
                    )
    if not pinned_by:
        return as_sent
    pinned = block[: found.start()] + parent.fingerprint.encode() + block[found.end() :]
    return BillingHeader(pinned, parent.fingerprint, pinned_by)
