"""Fits scores to probabilities on photographs that training has not seen."""

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit

from rbpasta_jax.scoring.fusion import Calibration

_FEWEST_HITS, _ROWS_A_PAIR = 10, 3
_PULL = np.array([20.0, 0.5])  # of the slope and the offset towards the default's
_DOUBT = 100  # labelled pairs, with which the threshold moves half way from the default
_UNINFORMED = Calibration(slope=1.0, offset=2.0, threshold=0.25)


def calibrate(
    totals: Float[np.ndarray, " rows"],
    hits: Bool[np.ndarray, " rows"],
    true_pairs: int,
    default: Calibration | None,
) -> Calibration | None:
    """Platt's scaling. With too few hits, or too few misses, the default stays."""
    # Only the top of the ranking is ever acted on, and the long tail would bend the fit.
    top = np.argsort(-totals, kind="stable")[: _ROWS_A_PAIR * true_pairs]
    totals, hits = totals[top], hits[top]
    if min(hits.sum(), (~hits).sum()) < _FEWEST_HITS:
        return default
    start = np.array((default or _UNINFORMED)[:2])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, moved = parameters[0] * totals.astype(float) + parameters[1], parameters - start
        errors = expit(logits) - hits
        loss = -log_expit(np.where(hits, logits, -logits)).sum() + _PULL @ moved**2 / 2
        return loss, np.array([errors @ totals, errors.sum()]) + _PULL * moved

    bounds = [(0.05, 10), (None, None)]
    fit = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds)
    if not fit.success:
        return default
    slope, offset = fit.x.round(3).tolist()
    # For calibrated scores the threshold of the best F1 is half of that F1, which is the steadier.
    found = hits.cumsum()
    best = (2 * found / (np.arange(1, len(hits) + 1) + true_pairs)).max()
    threshold = max(float(best) / 2, 0.1)
    if default:
        threshold += (default.threshold - threshold) * _DOUBT / (_DOUBT + true_pairs)
    return Calibration(slope, offset, round(threshold, 2))
