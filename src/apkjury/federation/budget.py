"""Spending a privacy budget: the noise that a run needs, by `dp-accounting`."""

import math
from functools import lru_cache
from importlib.util import find_spec

from apkjury.errors import UserError, require

# The share of epsilon that pays for a noisy count of rows. Training has the rest.
COUNT_SHARE = 0.02


def require_privacy_extra() -> None:
    require(
        find_spec("dp_accounting") and find_spec("cryptography"),
        "--epsilon needs the privacy extra. In apkjury's folder, run: pip install '.[privacy]'",
    )


@lru_cache
def noise_multiplier(epsilon: float, delta: float, sampling_rate: float, steps: int) -> float:
    """The least noise that makes these Poisson-sampled steps (epsilon, delta)-private."""
    import dp_accounting as accounting

    def steps_with(multiplier: float) -> object:
        step = accounting.GaussianDpEvent(multiplier)
        sampled = accounting.PoissonSampledDpEvent(sampling_rate, step)
        return accounting.SelfComposedDpEvent(sampled, steps)

    # Whole orders have a closed form, and any set of orders gives a valid bound.
    orders = sorted({math.ceil(2 * 1.12**power) for power in range(56)})
    try:
        found = accounting.calibrate_dp_mechanism(
            lambda: accounting.rdp.RdpAccountant(orders),
            steps_with,
            epsilon,
            delta,
            accounting.ExplicitBracketInterval(0.05, 1e5),
            tol=1e-3,
        )
    except (ValueError, accounting.mechanism_calibration.NoBracketIntervalFoundError):
        raise UserError(f"No usable noise level gives an epsilon of {epsilon:g}.") from None
    return float(found)
