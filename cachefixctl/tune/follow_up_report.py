"""A follow-up as text. The ledger shows it too, so it imports nothing of the plan."""

from collections.abc import Iterator

from cachefixctl.term.layout import bold, columns
from cachefixctl.term.prose import paragraph
from cachefixctl.tune.follow_up import FEWEST_DAYS, FEWEST_SESSIONS, FollowUp

_VERDICTS = {
    "better": "A prompt costs less than it did.",
    "unclear": "The difference for a prompt could still be chance. `cachefixctl tune --undo` takes it back.",
    "worse": "It got worse. `cachefixctl tune --undo` takes the changes back.",
}


def lines(found: FollowUp) -> Iterator[str]:
    yield bold(f"Since tuning on {found.since}")
    where = f" in {found.project}" if found.project else ""
    predicted = share_range(found.predicted_low, found.predicted_high)
    yield from paragraph(f"Predicted for {', '.join(found.changes)}{where}: {predicted} less.", "  ")
    if not found.per_call or not found.per_prompt:
        yield from paragraph(
            f"Too early to compare: that takes {FEWEST_SESSIONS} sessions before, and as many new ones on"
            f" {FEWEST_DAYS} days. So far: {found.before.sessions} before, {found.after.sessions} new.",
            "  ",
        )
        return
    rows = [["Billed", "Before", "After", "Change", "95% interval"]]
    for label, each in (("Per call", found.per_call), ("Per prompt", found.per_prompt)):
        interval = f"{each['low']:+z.0%} to {each['high']:+z.0%}"
        rows.append(
            [label, f"${each['before']:.4f}", f"${each['after']:.4f}", f"{each['change']:+z.0%}", interval]
        )
    for name in ("sessions", "compactions"):
        rows.append(
            [name.title(), *(f"{getattr(side, name):,}" for side in (found.before, found.after)), "", ""]
        )
    yield from columns(rows, right=(1, 2, 3, 4), indent=2)
    yield from paragraph(
        f"{_VERDICTS[found.verdict]} Your work changed too, so this is no experiment."
        " What compactions cost is estimated.",
        "  ",
    )


def share_range(low: float, high: float) -> str:
    ends = [f"{share:z.{0 if abs(high) >= 0.095 else 1}%}" for share in (low, high)]
    return ends[0] if ends[0] == ends[1] else f"{ends[0].removesuffix('%')} to {ends[1]}"
