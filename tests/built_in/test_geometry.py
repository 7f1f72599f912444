"""Contact and layout depend on how two boxes lie, not on their side, size or place."""

import types

import hypothesis.strategies as st
import numpy as np
from hypothesis import given

from rbpasta_jax.data.parts import MIRRORED_PART, locate_parts
from rbpasta_jax.prior import shipped
from rbpasta_jax.prior.network import layout_logits
from rbpasta_jax.scoring.contact import contact
from tfds_hicodet.body import PARTS

SWAPPED_JOINT = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
WEIGHTS = {name: own.astype(np.float32) for name, own in shipped.layout_weights().items()}
SEEDS, SCALES = st.integers(0, 10_000), st.floats(1, 20)


def pair(seed):
    """A person's box and an object's, and joints inside the first."""
    rng = np.random.default_rng(seed)
    corners, sides = rng.uniform(0, 200, (2, 2)), rng.uniform(50, 300, (2, 2))
    joints = np.column_stack([corners[0] + sides[0] * rng.random((17, 2)), np.ones(17)])
    return np.hstack([corners, corners + sides]), joints


def mirrored(boxes):
    return boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1]


def contacts(boxes, joints):
    """For ten classes, each with a rule that names one part."""
    own, rows = types.SimpleNamespace, np.arange(len(PARTS))
    candidates = own(parts=locate_parts(boxes[:1], joints[None]), boxes=boxes[None])
    vocabulary = own(class_names=[("touch", "cup")] * len(PARTS))
    model = own(grounded_rules=np.eye(len(PARTS)), vocabulary=vocabulary)
    return np.exp(contact(own(candidates=candidates, model=model, classes=rows, pairs=0 * rows)))


def layout(boxes):
    return np.hstack(layout_logits(WEIGHTS, boxes[None], WEIGHTS["objects"][:1]))


@given(SEEDS, SCALES, st.booleans())
def test_contact_ignores_scale_and_place_and_a_mirror_swaps_sides(seed, scale, is_posed):
    boxes, joints = pair(seed)
    joints = joints * [1, 1, is_posed]
    expected = contacts(boxes, joints)
    assert ((expected > 0) & (expected <= 1)).all()
    moved = contacts(boxes * scale + 7, joints * [scale, scale, 1] + [7, 7, 0])
    np.testing.assert_allclose(moved, expected, atol=1e-3)
    flipped = contacts(mirrored(boxes), joints[SWAPPED_JOINT] * [-1, 1, 1])
    np.testing.assert_allclose(flipped[np.array(MIRRORED_PART)], expected, atol=1e-3)


def test_a_ball_on_the_ground_touches_the_feet_and_a_far_one_nothing():
    person, unposed = [0, 0, 100, 300], np.zeros((17, 3))
    near, far = (contacts(np.array([person, [x, 285, x + 40, 320.0]]), unposed) for x in (30, 900))
    assert near[PARTS.index("left_foot")] > 0.7 > 0.3 > near[PARTS.index("head")]
    assert far.max() < 0.02


@given(SEEDS, SCALES)
def test_layout_ignores_scale_place_and_side_but_not_up_and_down(seed, scale):
    boxes, _ = pair(seed)
    for same in boxes * scale + 7, mirrored(boxes):
        np.testing.assert_allclose(layout(same), layout(boxes), atol=1e-3)
    assert np.abs(layout(boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1]) - layout(boxes)).max() > 0.01
