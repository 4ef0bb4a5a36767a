"""Whether one more ping is worth its price, given how long this user's pauses have lasted. Pure."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# A ping goes this long before the entry would expire.
MARGIN_SECONDS = 30
SHORTEST_PAUSE = 300 - MARGIN_SECONDS
LONGEST_PAUSE = 24 * 3600
NEVER = math.inf

# An assumed user, who is soon outweighed: half back within the hour, some the next day, a quarter never.
PRIOR = (*(minutes * 60 for minutes in (6, 7, 9, 12, 16, 22, 32, 50, 80, 140, 300, 900)), *(NEVER,) * 4)
PRIOR_WEIGHT = 0.25


class PingCosts(NamedTuple):
    ping: float  # dollars
    miss: float  # dollars that a rewrite costs over a read
    lifetime: int  # seconds

    @property
    def interval(self) -> int:
        return self.lifetime - MARGIN_SECONDS


def expected_saving(stakes: PingCosts, idle: float, sent: int, pauses: Sequence[float]) -> float:
    """Dollars, if a ping goes now and as many follow as is best. `idle` is the length of the pause so far.

    All the pings of one pause, the `sent` ones included, never cost more than the miss would.
    """
    weighted = [(length, 1.0) for length in pauses] + [(length, PRIOR_WEIGHT) for length in PRIOR]
    left = sorted(((length - idle, weight) for length, weight in weighted if length > idle), reverse=True)
    away = total = sum(weight for _, weight in left)
    net, best = 0.0, -math.inf
    for number in range(int((LONGEST_PAUSE - idle) // stakes.interval)):
        if (sent + number + 1) * stakes.ping >= stakes.miss:
            break
        net -= away * stakes.ping
        while left and left[-1][0] <= (number + 1) * stakes.interval:
            wait, weight = left.pop()
            away -= weight
            if wait > MARGIN_SECONDS:  # until then the entry lives without this ping
                net += weight * stakes.miss
        best = max(best, net / total)
    return best
