import dataclasses

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from rbpasta_jax.evaluation.bootstrap import compare, draw_counts, resample
from rbpasta_jax.evaluation.intervals import estimate
from rbpasta_jax.evaluation.mean_ap import SETTINGS, evaluate
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import Vocabulary

VOCABULARY = Vocabulary(("hold", "pet", "wash"), ("cat", "person"), ((0, 0), (1, 0), (2, 0)))


def random_truth(rng, images):
    """One pair an image, and none of the last class."""
    boxes, names = np.tile([0.0, 0, 9, 9], (images, 1)), tuple(map(str, range(images)))
    known = rng.random((images, 2)) < 0.8
    classes = rng.integers(2, size=images)
    return Truth(VOCABULARY, names, np.arange(images), classes, boxes, boxes, known)


def guesses(rng, truth, skill):
    images, classes = np.divmod(np.arange(3 * len(truth.images)), 3)
    scores = rng.normal(skill * (truth.classes[images] == classes))
    return Predictions(images, classes, scores, *[truth.human_boxes[images]] * 2)


def test_the_seeds_margin_is_students_and_the_photographs_widen_it():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    expected = scipy.stats.ttest_rel(a, b).confidence_interval()
    assert estimate(a - b) == pytest.approx(((a - b).mean(), *expected))
    assert estimate([3 - 1]) == (2, None, None)
    mean, _, high = estimate(a - b, np.tile([1, -1, np.nan], (5, 1)))
    assert high - mean == pytest.approx(np.hypot(expected.high - mean, 1.96), abs=1e-3)


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 30), st.integers(0, 20))
def test_a_draw_scores_as_a_split_with_those_photographs_repeated(seed, images, draw):
    rng = np.random.default_rng(seed)
    predictions = guesses(rng, truth := random_truth(rng, images), 1)
    predictions = Predictions(*(field[predictions.scores > 0] for field in predictions))
    drawn = np.repeat(np.arange(images), draw_counts(images)[:, draw])
    copies, rows = np.nonzero(drawn[:, None] == predictions.images)
    repeated = Predictions(copies, *(field[rows] for field in predictions[1:]))
    changes = {"classes": truth.classes[drawn], "known_objects": truth.known_objects[drawn]}
    classes = evaluate(repeated, dataclasses.replace(truth, **changes))["classes"]
    expected = np.array([[row[f"ap_{setting}"] for row in classes] for setting in SETTINGS], float)
    np.testing.assert_allclose(resample(predictions, truth)[:, draw], expected, atol=1e-4)


def test_the_interval_is_as_wide_as_fresh_test_splits_vary():
    rng, gains = np.random.default_rng(0), []
    for _ in range(40):
        truth = random_truth(rng, 120)
        # Seeds that agree would give an interval of no width.
        gains.append(compare(truth, [guesses(rng, truth, 1.5)] * 2, [guesses(rng, truth, 1)] * 2))
    means, _, highs = np.array(gains).T
    assert (highs - means).mean() == pytest.approx(1.96 * means.std(), rel=0.25)


def test_runs_are_paired_by_photograph_and_classes_can_be_chosen():
    rng = np.random.default_rng(0)
    run = guesses(rng, truth := random_truth(rng, 50), 1)
    worse = run._replace(scores=np.where(run.classes == 1, -run.scores, run.scores))
    assert compare(truth, [run], [worse], [0]) == (0, 0, 0)
    gain = evaluate(run, truth)["default"]["full"] - evaluate(worse, truth)["default"]["full"]
    assert compare(truth, [run], [worse]).mean == pytest.approx(gain)
    with pytest.raises(InputError, match="has a test pair"):
        compare(truth, [run], [worse], [2])
