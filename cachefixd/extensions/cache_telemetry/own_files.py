"""The figures for our own status line: a file for each account, and one that names each session's account."""

from typing import TYPE_CHECKING, Any

from cachefixd.api.quota import REFUSED, percent
from cachefixd.base.status_files import local_day

if TYPE_CHECKING:
    from cachefixd.accounting.recent import AccountFigures, SessionFigures


def session_document(figures: "SessionFigures", now: float) -> dict[str, Any]:
    return {
        "at": now,
        "account": figures.account.file_name,
        "dollars": figures.dollars,
        "changed_account": figures.changed_account,
    }


def account_document(figures: "AccountFigures", now: float) -> dict[str, Any]:
    document: dict[str, Any] = {
        "at": now,
        "label": figures.account.label,
        "billing": figures.account.billing,
        "day": local_day(now),
        "dollars": figures.dollars_today,
        "incomplete": figures.unpriced_today,
        "recent": {str(minute): dollars for minute, dollars in figures.dollars_by_minute.items()},
        "runs_out_at": min(filter(None, (each.runs_out_at for each in figures.forecasts)), default=None),
    }
    if quota := figures.quota:
        for key, window in (("five_hour", quota.five_hour), ("seven_day", quota.seven_day)):
            if window and window.utilization is not None:
                document[key] = {"percent": percent(window.utilization), "resets_at": window.resets_at}
        document["warnings"] = [
            {"rejected": alert.status in REFUSED, "threshold": alert.threshold, "resets_at": alert.resets_at}
            for alert in quota.alerts()
        ]
    return document
