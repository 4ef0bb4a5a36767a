"""Student's t distribution, for 95% confidence intervals."""

import math
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


def t_95(freedom: int) -> float:
    """By the Cornish-Fisher series, which is within 0.1% from five degrees of freedom."""
    z = Z_95
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))
