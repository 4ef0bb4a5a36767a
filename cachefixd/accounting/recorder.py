"""The daemon's own account of its calls. Unlike the observers, it is always on."""

import copy
import logging
import time
from contextlib import suppress

import msgspec

from cachefixd.accounting.calls import CallRecord, RecordWriter, last_calls
from cachefixd.accounting.context import Context
from cachefixd.accounting.totals import Totals
from cachefixd.api.call import Call
from cachefixd.api.quota import Alert, Quota
from cachefixd.base.errors import UserError
from cachefixd.storage import sqlite

# How far back a restart looks for the last quota reading.
RECALLED_CALLS = 50

_log = logging.getLogger("cachefixd")


class TelemetryReport(msgspec.Struct, kw_only=True):
    quota: Quota | None = None  # the latest reading; a window whose reset has passed is out of date
    warning: Alert | None = None
    subscriber: bool = False  # if so, dollars are list-price equivalents of quota
    totals: Totals = msgspec.field(default_factory=Totals)  # since the daemon started
    fault: str | None = None  # why calls are not being recorded, or not priced
    set_aside: str | None = None  # where a damaged file went


class CallRecorder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._writer = RecordWriter(context.state_dir)
        # Replaced whole and never changed in place, so the event loop reads it without a lock.
        self._report = TelemetryReport()
        with suppress(UserError):  # the first write meets the same fault, and reports it
            for record in reversed(list(last_calls(context.state_dir, RECALLED_CALLS))):
                _note_account(self._report, record)

    def record(self, call: Call) -> None:
        """Blocks, and never raises. Call it from one thread at a time."""
        before = self._report
        report = msgspec.structs.replace(before, totals=copy.copy(before.totals), fault=None)
        try:
            record = CallRecord.of(call)
            _note_account(report, record)
            report.totals.add(record, self._context.prices)
            self._writer.append(record)
        except Exception as error:
            cause = error if isinstance(error, sqlite.FAULTS) else type(error).__name__
            report.fault = f"calls are not being recorded in {self._writer.path}: {cause}"
        report.set_aside = str(self._writer.set_aside) if self._writer.set_aside else None
        if report.fault and report.fault != before.fault:
            _log.warning("[telemetry] %s", report.fault)
        if report.set_aside != before.set_aside:
            _log.warning("[telemetry] the call records were damaged; they are kept as %s", report.set_aside)
        self._report = report

    def report(self) -> TelemetryReport:
        report, now = self._report, time.time()
        alerts = report.quota.alerts() if report.quota else []
        current = [alert for alert in alerts if not 0 < alert.resets_at <= now]
        return msgspec.structs.replace(
            report, warning=current[-1] if current else None, fault=report.fault or self._context.prices.fault
        )

    def close(self) -> None:
        self._writer.close()


def _note_account(report: TelemetryReport, record: CallRecord) -> None:
    if record.usage or record.quota:
        report.subscriber = record.subscriber
    if record.quota and not record.quota.is_older_than(report.quota, time.time()):
        report.quota = record.quota
