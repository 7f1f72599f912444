"""The shipped weights and rivals decide these scores. Change the figures only with a new fit."""

import numpy as np
import pytest

from rbpasta_jax import Predictor

BOXES = [("person", (100, 50, 300, 450)), ("bicycle", (80, 250, 380, 470), 0.9)]


def test_scores_from_boxes_alone():
    find = ["ride bicycle", "hold bicycle", "repair bicycle"]
    prediction = Predictor(find=find, caption_model="")(np.zeros((500, 500, 3), "u1"), BOXES)
    scores = {own.verb: own.score for own in prediction.interactions}
    assert scores == pytest.approx({"ride": 0.518, "hold": 0.189, "repair": 0.009}, abs=0.002)


@pytest.mark.parametrize(
    ("phrase", "has_box", "score"),
    [
        ("ride bicycle", True, 0.92),
        ("ride bicycle", False, 0.35),
        ("walk bicycle", True, 0.24),
        ("hold bicycle", True, 0.65),
        ("swim", False, 0.0),
    ],
)
def test_scores_of_a_real_photograph(shared_data, real_predictor, phrase, has_box, score):
    """It downloads SigLIP 2. The tolerance is for CPUs that compute in bfloat16."""
    path = shared_data / "vcoco_photos/images/train/COCO_train2014_000000003988.jpg"
    boxes = [("person", (193, 143, 347, 530)), ("bicycle", (183, 303, 330, 598))]
    best = real_predictor(path, boxes[: 1 + has_box], find=phrase).interactions[0]
    assert best.score == pytest.approx(score, abs=0.04)


@pytest.fixture(scope="module")
def real_predictor(shared_data):
    return Predictor(find="ride bicycle")
