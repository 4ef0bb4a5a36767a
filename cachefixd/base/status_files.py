"""Where the daemon leaves figures for our status line. Hooks import this, so it loads no library.

The files are in the state folder, which all of a user's Claude Code folders share.
"""

import time

FOLDER = "status-v1"
# Burn rates are measured over this long.
PACE_SECONDS = 15 * 60


def session_file(state_dir: object, session_id: str) -> str:
    return f"{state_dir}/{FOLDER}/session-{session_id}.json"


def account_file(state_dir: object, account_id: str) -> str:
    return f"{state_dir}/{FOLDER}/account-{account_id}.json"


def local_day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))


def is_peak_hour(moment: float) -> bool:
    """Weekdays from 13:00 to 19:00 UTC, as the Node proxy's `peak_hour` has it."""
    utc = time.gmtime(moment)
    return utc.tm_wday < 5 and 13 <= utc.tm_hour < 19
