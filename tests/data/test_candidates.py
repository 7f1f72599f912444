import hypothesis.strategies as st
import jax
import numpy as np
from hypothesis import given

from rbpasta_jax.configs import default
from rbpasta_jax.data.layout import arrange, region_boxes
from rbpasta_jax.data.packing import TILE, Capacity, Item, assign_rows
from rbpasta_jax.data.scenes import build_scene, suppress
from rbpasta_jax.data.targets import Labeller, Targets
from rbpasta_jax.data.tiles import tiles
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.draws import sample_pairs
from rbpasta_jax.training.labels import labelled_boxes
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
    config = Settings.of(default.get_config()).candidates._replace(**candidates)
    extra = truth and labelled_boxes(truth, VOCABULARY)
    return build_scene((100, 100), detections, NO_POSES, VOCABULARY, config, extra)


def rows(pairs, chosen):
    return Pairs(*(column[chosen] for column in pairs))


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
    visible = np.array(visible)
    return labeller("a.jpg", scene, rows(truth, visible), rows(truth, ~visible))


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
    assert scene_of(found, max_people=2, max_objects=1).people == 3  # the caps are for training
    scene = scene_of(found, rows(TRUTH, []), max_people=2, max_objects=1)
    np.testing.assert_allclose(scene.things.scores, [0.9, 0.7, 0.8])
    assert scene.cut.tolist() == [1, 1]
    assert scene.pairs.tolist() == [[0, 1], [0, 2], [1, 0], [1, 2]]


def test_only_missed_true_boxes_are_added():
    scene = scene_of(Detections(np.array([HUMAN], float), np.array([0]), np.array([0.8])), TRUTH)
    np.testing.assert_allclose(scene.things.scores, [0.8, 1])
    assert scene.things.boxes.tolist() == [HUMAN, BALL]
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
        places = np.arange(140)
        interacts, counts = places < positives, places < positives + negatives
        targets = Targets(*[None] * len(Targets._fields))._replace(
            interacts=interacts, counts=counts
        )
        kept = np.asarray(sample(targets, np.zeros(140, int), 4, 75, jax.random.key(0)))
        return (kept & interacts).sum(), (kept & ~interacts).sum()

    sample = jax.jit(sample_pairs, static_argnums=(2, 3))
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


@given(st.integers(1, 40), st.integers(0, 50))
def test_tiles_hold_every_pair_once_with_its_own_boxes(people, objects):
    count = people + objects
    boxes = np.arange(count)[:, None] * 12 + np.array([0.0, 0, 10, 10])
    scene = scene_of(Detections(boxes, (np.arange(count) >= people).astype(int), np.ones(count)))
    whole = Item(arrange(scene), region_boxes(scene), np.arange(len(scene.pairs)))
    whole = whole._replace(regions=whole.regions._replace(union=whole.per_pair, thing=boxes))
    cut = tiles(whole)
    assert sorted(np.concatenate([t.per_pair for t in cut])) == list(range(people * (count - 1)))
    for (bodies, things, links), regions, numbers in cut:
        assert np.less_equal([len(bodies.boxes), len(things.boxes), len(numbers)], TILE).all()
        ends = np.stack([bodies.boxes[links.person], things.boxes[links.thing]], 1)
        np.testing.assert_array_equal(ends, whole.layout.things.boxes[scene.pairs[numbers]])
        np.testing.assert_array_equal(regions.thing[links.thing], boxes[scene.pairs[numbers, 1]])
        np.testing.assert_array_equal(regions.union, numbers)
