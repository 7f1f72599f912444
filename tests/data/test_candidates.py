import hypothesis.strategies as st
import numpy as np
from hypothesis import given

from rbpasta_jax.configs import default
from rbpasta_jax.data.packing import Capacity, assign_rows
from rbpasta_jax.data.scenes import build_scene, suppress
from rbpasta_jax.data.targets import Labeller, sample_pairs
from tfds_hicodet.boxes import iou
from tfds_hicodet.records import NO_DETECTIONS, NO_POSES, Detections, Pairs
from tfds_hicodet.vocabulary import Vocabulary

STATES = (("hand", "grip"), ("hand", "no_interaction"))
VOCABULARY = Vocabulary(("hold", "kick"), ("person", "ball", "tree"), ((0, 1), (1, 1)), STATES)
HUMAN, BALL = [0, 0, 50, 100], [40, 40, 60, 60]
# The same pair, drawn anew for each of its two verbs.
TRUTH = Pairs(
    np.array([HUMAN, np.add(HUMAN, 2)], float),
    np.array([BALL, np.add(BALL, 1)], float),
    np.array([0, 1]),
    np.array([True, True]),
    np.array([[True, False], [False, True]]),
    np.eye(10, dtype=bool)[[6, 0]],
)


def scene_of(detections, truth=None, **candidates):
    config = default.get_config().candidates
    config.update(candidates)
    return build_scene((100, 100), detections, NO_POSES, VOCABULARY, config, truth)


def targets_of(
    truth=TRUTH,
    visible=(True, True),
    counts=(1, 1),
    rules=None,
    image_rules=None,
    soft=False,
    found=None,
):
    labeller = Labeller(
        VOCABULARY,
        np.array(counts),
        has_states=truth.has_states.any(),
        weigh_rare_classes=False,
        soft_matches=soft,
        class_rules=rules,
        image_rules=image_rules or {},
    )
    scene = scene_of(found) if found else scene_of(NO_DETECTIONS, truth)
    return labeller("a.jpg", scene, truth, np.array(visible))


@given(st.integers(0, 10_000))
def test_suppression_leaves_no_overlap_and_drops_only_the_covered(seed):
    rng = np.random.default_rng(seed)
    corners = rng.random((30, 2)) * 30
    found = Detections(np.hstack([corners, corners + 25]), rng.integers(3, size=30), rng.random(30))
    kept = suppress(found, 0.5)
    clash = (iou(found.boxes[:, None], found.boxes[kept]) > 0.5) & (
        found.objects[:, None] == found.objects[kept]
    )
    assert (clash[kept] == np.eye(len(kept))).all()
    assert (clash & (found.scores[kept] >= found.scores[:, None])).any(1).all()


def test_caps_keep_the_best_count_the_rest_and_skip_objects_without_a_class():
    boxes = np.arange(7)[:, None] * 12 + np.array([0.0, 0, 10, 10])
    scores = np.array([0.5, 0.9, 0.7, 0.6, 0.8, 1, 0.1])
    found = Detections(boxes, np.array([0, 0, 0, 1, 1, 2, 1]), scores)
    scene = scene_of(found, max_people=2, max_objects=1)
    np.testing.assert_allclose(scene.things.scores, [0.9, 0.7, 0.8])
    assert scene.cut.tolist() == [1, 1]
    assert scene.pairs.tolist() == [[0, 1], [0, 2], [1, 0], [1, 2]]


def test_only_missed_true_boxes_are_added():
    scene = scene_of(Detections(np.array([HUMAN], float), np.array([0]), np.array([0.8])), TRUTH)
    assert scene.is_true_box.tolist() == [False, True]
    assert not len(scene_of(NO_DETECTIONS).pairs)


def test_redrawn_rows_merge_into_one_multi_label_target():
    targets = targets_of()
    assert targets.classes.tolist() == [[True, True]]
    assert np.flatnonzero(targets.attention).tolist() == [0, 6]
    assert targets.states.tolist() == [[True, False]]


def test_soft_targets_follow_the_worse_box_and_leak_no_withheld_row():
    def target(height, **options):
        boxes = np.array([[0, 0, 50, height], BALL], float)
        found = Detections(boxes, np.array([0, 1]), np.ones(2))
        return targets_of(found=found, **options).classes[0, 0]

    heights = (30, 44, 56, 70)
    assert [target(height) for height in heights] == [0, 0, 1, 1]
    np.testing.assert_allclose([target(h, soft=True) for h in heights], [0, 0.3, 0.7, 1], atol=1e-6)
    assert target(44, soft=True, visible=(False, True)) == 0


def test_withheld_rows_and_unseen_classes_teach_nothing():
    targets = targets_of(visible=(True, False))
    assert targets.class_weights.tolist() == [[1, 0]]
    assert np.flatnonzero(targets.attention).tolist() == [6]
    assert not targets_of(visible=(False, False)).counts.any()
    assert targets_of(counts=(0, 1)).class_weights.tolist() == [[0, 1]]


def test_rules_supervise_attention_where_states_are_missing():
    unlabelled = TRUTH._replace(has_states=np.zeros(2, bool))
    rules = np.ones((2, 10), np.float32)
    assert not targets_of(unlabelled, rules=rules).has_attention.any()
    rules[0] = np.eye(10)[5]
    assert np.flatnonzero(targets_of(unlabelled, rules=rules).attention).tolist() == [5]
    assert np.flatnonzero(targets_of(rules=rules).attention).tolist() == [0, 6]
    own = {("a.jpg", 0): np.eye(10)[9], ("b.jpg", 1): np.eye(10)[1]}
    assert np.flatnonzero(targets_of(rules=rules, image_rules=own).attention).tolist() == [0, 9]


def test_negatives_have_no_attention_target_unless_positives_can():
    apart = TRUTH._replace(human_boxes=np.array([HUMAN, [60, 0, 100, 100]], float))
    assert not targets_of(apart).interacts.all() and targets_of(apart).has_attention.all()
    assert not targets_of(apart._replace(has_states=np.zeros(2, bool))).has_attention.any()


def test_sampling_is_one_to_four():
    def drawn(positives, negatives):
        rng = np.random.default_rng(0)
        pairs = sample_pairs(np.arange(positives), 1000 + np.arange(negatives), 4, 75, rng)
        assert len(set(pairs)) == len(pairs)
        return (pairs < 1000).sum(), (pairs >= 1000).sum()

    assert [drawn(2, 50), drawn(40, 100), drawn(0, 9), drawn(3, 1)] == [
        (2, 8),
        (15, 60),
        (0, 4),
        (3, 1),
    ]


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 20), st.integers(0, 152))))
def test_packing_places_every_image_once_within_the_capacity(sizes):
    capacity = Capacity(20, 53, 160)
    rows = assign_rows(sizes, capacity)
    assert sorted(image for row in rows for image in row) == list(range(len(sizes)))
    assert all((np.sum([sizes[image] for image in row], 0) <= capacity).all() for row in rows)
