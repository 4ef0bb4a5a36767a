import time

import pytest

from cachefixd.api.forecast import QuotaHistory
from cachefixd.api.quota import read_quota
from tests.accounting.calls import LATER, Recorder, call, context, unified
from tests.support.daemon import Daemon, ctl

NOW = 1.8e9


def forecasts(*readings, resets_in=4 * 3600):
    """Each reading is (minutes ago, share of the five-hour quota)."""
    history = QuotaHistory()
    for ago, used in readings:
        history.add(read_quota(call(unified(used, reset=int(NOW + resets_in)), started=NOW - ago * 60)), NOW)
    return history.forecasts(NOW)


def test_the_recent_pace_is_carried_forward():
    (found,) = forecasts((200, 0.01), (20, 0.50), (10, 0.55), (0, 0.60))
    assert (found.window, found.percent_per_hour, found.runs_out_at) == ("5h", 30, NOW + 80 * 60)


def test_a_window_that_resets_first_does_not_run_out():
    assert forecasts((20, 0.50), (0, 0.60), resets_in=79 * 60)[0].runs_out_at is None


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param([(20, 0.50), (0, 0.51)], id="one step of the gauge"),
        pytest.param([(1, 0.50), (0, 0.60)], id="a burst"),
        pytest.param([(60, 0.50), (40, 0.90)], id="idle since"),
        pytest.param([(20, 0.10), (10, 0.90), (0, 0.20)], id="emptied early"),
        pytest.param([(20, 0.90), (0, 1.0)], id="used up"),
    ],
)
def test_without_a_pace_there_is_no_forecast(readings):
    assert forecasts(*readings) == []


def test_status_and_quota_forecast_from_earlier_records_and_for_one_account_alone():
    recorder = Recorder(context())
    for ago, used in ((20, 0.50), (0, 0.60)):
        started = time.time() - ago * 60
        recorder.record(call(unified(used, reset=LATER), started=started - 1, account="busy"))
        recorder.record(call(unified(0.2, reset=LATER), started=started, account="calm"))
    recorder.close()
    with Daemon() as daemon:
        for shown in (daemon.ctl("status").stdout, ctl("quota").stdout):
            calm, busy = shown.split("Account ")[1:]
            assert "Forecast" not in calm
            assert "5h runs out in about 1h 2" in busy
