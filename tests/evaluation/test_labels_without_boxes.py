import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbpasta_jax.evaluation.bootstrap import resample
from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.mean_ap import evaluate, match
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.protocols import PROTOCOLS
from tfds_hicodet.boxes import iou

ANN, NEAR, BOB, NO_BOX = (0, 0, 10, 10), (0, 0, 10, 14), (50, 50, 60, 60), (np.nan,) * 4
ids, boxes = st.integers(0, 2), st.sampled_from([ANN, NEAR, BOB])
things = boxes | st.just(NO_BOX)
boxed = st.tuples(ids, boxes, boxes)
labels = st.tuples(ids, boxes, things) | st.tuples(ids, st.just(NO_BOX), st.just(NO_BOX))
scores = st.sampled_from([0.25, 0.5, 1])
rows = st.lists(st.tuples(ids, ids, scores, boxes, things), min_size=4, max_size=25)


def splits(label):
    return st.lists(st.lists(label, max_size=3), min_size=3, max_size=3)


def plain_loop(images, rows):
    """The rows that count and those that hit, one at a time."""
    every = [label for own in images for label in own]
    judged, hits, claimed, answered = set(), set(), set(), set()
    for row in sorted(range(len(rows)), key=lambda row: -rows[row][2]):
        image, class_id, _, *found = rows[row]
        of_class = [label for label in every if label[0] == class_id] or every
        here = {i: label for i, label in enumerate(images[image]) if label[0] == class_id}
        if found[1] is NO_BOX and all(x[2] is not NO_BOX for x in here.values() or of_class):
            continue
        if (image, class_id) in answered and any(label[1] is NO_BOX for label in of_class):
            continue
        judged.add(row)
        answered.add((image, class_id))
        overlaps = {}
        for index, (_, *given_boxes) in here.items():
            pairs = [
                np.array(two)
                for two in zip(found, given_boxes, strict=True)
                if two[1] is not NO_BOX
            ]
            overlaps[index] = min((np.nan_to_num(iou(*two)) for two in pairs), default=0.5)
        best = max(overlaps, key=overlaps.get, default=None)
        if overlaps.get(best, 0) >= 0.5 and (image, best) not in claimed:
            claimed.add((image, best))
            hits.add(row)
    return judged, hits


@settings(max_examples=200)
@given(splits(labels), rows)
def test_it_equals_a_plain_loop(make_truth, make_predictions, images, rows):
    predictions, truth = make_predictions(rows), make_truth(images)
    found = ({*np.flatnonzero(of(predictions, truth))} for of in (counted, match))
    assert tuple(found) == plain_loop(images, rows)


@given(splits(labels), rows, st.sampled_from(list(PROTOCOLS)))
def test_ignored_rows_change_no_figure(make_truth, make_predictions, images, rows, protocol):
    predictions, truth = make_predictions(rows), make_truth(images)
    kept = Predictions(*(field[counted(predictions, truth)] for field in predictions))
    assert counted(kept, truth).all()
    ours, theirs = (evaluate(own, truth, protocol=protocol) for own in (predictions, kept))
    assert ours["classes"] == theirs["classes"]
    official = [row["ap_default"] for row in evaluate(kept, truth)["classes"]]
    drawn = resample(predictions, truth, ["default"])[0, 0]
    np.testing.assert_allclose(drawn, np.array(official, float), rtol=1e-5)


@given(splits(boxed), rows)
def test_boxed_labels_judge_exactly_the_boxed_rows(make_truth, make_predictions, images, rows):
    judged = counted(make_predictions(rows), make_truth(images))
    assert judged.tolist() == [row[4] is not NO_BOX for row in rows]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_crowd_is_one_answer_for_a_label_without_boxes(make_truth, make_predictions, protocol):
    truth = make_truth([[(0, NO_BOX, NO_BOX)], [(1, ANN, ANN)]])
    rows = [(i, 0, score + i / 10, ANN, NO_BOX) for i in (0, 1) for score in (0.7, 0.8, 0.6)]
    predictions = make_predictions(rows)
    assert np.flatnonzero(counted(predictions, truth)).tolist() == [1, 4]
    assert evaluate(predictions, truth, protocol=protocol)["classes"][0]["ap_default"] == 50


def test_people_are_matched_on_their_own_boxes_alone(make_truth, make_predictions):
    truth = make_truth([[(0, ANN, NO_BOX), (0, BOB, NO_BOX)]])
    rows = [(0, 0, 0.9, ANN, BOB), (0, 0, 0.8, NEAR, NO_BOX), (0, 0, 0.7, BOB, NO_BOX)]
    assert counted(make_predictions(rows), truth).all()
    assert match(make_predictions(rows), truth).tolist() == [True, False, True]
