import numpy as np
import pytest
from scipy.special import expit

from rbpasta_jax.scoring.fusion import Calibration
from rbpasta_jax.training.calibration import calibrate

DEFAULT = Calibration(1.0, 0.0, 0.3)


def test_it_finds_the_true_probabilities():
    rng = np.random.default_rng(0)
    totals = rng.uniform(-15, 0, 20_000).astype("f")
    hits = rng.random(len(totals)) < (true := expit(0.6 * totals + 3))
    fitted = calibrate(totals, hits, hits.sum(), DEFAULT)
    np.testing.assert_allclose(fitted.probabilities(totals), true, atol=0.02)
    assert 0.3 < fitted.threshold < 0.5


@pytest.mark.parametrize("direction", [1, -1])
def test_it_changes_no_ranking_even_where_the_worst_scores_are_the_hits(direction):
    totals = np.linspace(-100, 20, 241, dtype="f")
    fitted = calibrate(totals, direction * (totals + 20) > 0, 100, DEFAULT)
    scores = fitted.probabilities(totals)
    assert fitted != DEFAULT and (np.diff(scores) > 0).all() and 0 < scores[0] < scores[-1] < 1


@pytest.mark.parametrize("default", [DEFAULT, None])
def test_too_few_hits_or_misses_keep_the_default(default):
    totals = np.linspace(-9, 0, 500)
    for hits in np.arange(500) >= 495, np.arange(500) >= 5, np.zeros(500, bool):
        assert calibrate(totals, hits, 500, default) is default
