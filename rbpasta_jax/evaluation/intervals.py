"""95% intervals over seeds, and over resampled test photographs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtrit


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def estimate(
    values: Sequence[float] | Float[np.ndarray, " seeds"],
    resampled: Float[np.ndarray, "seeds draws"] | None = None,
) -> Estimate:
    """The mean over seeds. `resampled` is the same figure on each draw of the test photographs.

    The seeds' margin is Student's, since a bootstrap of three seeds would be far too narrow. The
    two margins add as independent errors do. One seed without draws gives no interval.
    """
    mean, count, margins = float(np.mean(values)), len(values), []
    if count > 1:
        margins.append(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
    if resampled is not None:  # a draw that lacks the class is NaN
        margins.append(ndtri(0.975) * np.nanstd(resampled.mean(0)))
    margin = float(np.linalg.norm(margins))
    return Estimate(mean, mean - margin, mean + margin) if margins else Estimate(mean, None, None)
