"""The ten body-part boxes of a person, from COCO keypoints or, without any, from the person box."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tfds_hicodet.body import KEYPOINTS, PARTS

CONFIDENT = 0.2
MIRRORED_PART = np.array([3, 2, 1, 0, 4, 5, 9, 8, 7, 6])

# Derived points follow the 17 keypoints, and mix confidence as they mix position.
_PELVIS, _NECK, _HEAD, _UPPER_NECK = range(KEYPOINTS, KEYPOINTS + 4)
_MIX = np.eye(KEYPOINTS + 4, KEYPOINTS, dtype=np.float32)
_MIX[_PELVIS, [11, 12]] = _MIX[_NECK, [5, 6]] = _MIX[_HEAD, [1, 2]] = 0.5
_MIX[_UPPER_NECK] = 0.75 * _MIX[_NECK] + 0.25 * _MIX[_HEAD]

_CENTRE = np.array([16, 14, 13, 15, _PELVIS, _HEAD, 10, 6, 5, 9])
_SIDE_IN_TORSOS = np.array([1.2, 1, 1, 1.2, 1.2, 1.2, 0.9, 1, 1, 0.9], np.float32)
# The joints whose span sizes a part when the torso is hidden. The hip's span is zero: it has none.
_LIMB = np.array(
    [(16, 14, 12)] * 2
    + [(15, 13, 11)] * 2
    + [(_PELVIS,) * 3, (_NECK, _UPPER_NECK, _HEAD)]
    + [(10, 8, 6)] * 2
    + [(9, 7, 5)] * 2
)
# Each part points along a bone: from the first joint to the second.
_BONE = np.array(
    [
        (14, 16),
        (12, 14),
        (11, 13),
        (13, 15),
        (_NECK, _PELVIS),
        (0, 0),
        (8, 10),
        (6, 8),
        (5, 7),
        (7, 9),
    ]
)
_EARS_AND_EYES = [1, 2, 3, 4]

# As fractions of the person box. Left and right coincide, since which way they face is unknown.
_FOOT, _LEG = (0, 0.75, 1, 1), (0, 0.55, 1, 0.85)
_HAND, _ARM = (0, 0.3, 1, 0.65), (0, 0.15, 1, 0.45)
_CANONICAL = np.array(
    [_FOOT, _LEG, _LEG, _FOOT, (0.2, 0.4, 0.8, 0.7), (0.2, 0, 0.8, 0.25), _HAND, _ARM, _ARM, _HAND],
    np.float32,
)


class BodyParts(NamedTuple):
    boxes: Float[Any, "people parts 4"]
    placed: Bool[Any, "people parts"]  # whether keypoints gave the box
    directions: Float[Any, "people parts 2"]  # unit vectors; zero where unknown


def canonical_boxes(people: Float[np.ndarray, "people 4"]) -> Float[np.ndarray, "people parts 4"]:
    """For NumPy and JAX alike."""
    starts, ends = people[:, None, [0, 1, 0, 1]], people[:, None, [2, 3, 2, 3]]
    return starts + _CANONICAL * (ends - starts)


def locate_parts(
    people: Float[np.ndarray, "people 4"], keypoints: Float[np.ndarray, "people 17 3"]
) -> BodyParts:
    """PaStaNet's squares around joints. A part whose joint is unseen takes the person box."""
    confidence = keypoints[..., 2] @ _MIX.T
    # Annotation tools put an unseen joint at the origin, which would drag a midpoint with it.
    seen = keypoints[..., 2] > 0
    share_seen = seen @ _MIX.T
    position = (_MIX @ (keypoints[..., :2] * seen[..., None])) / np.maximum(share_seen, 1e-6)[
        ..., None
    ]

    torso = _length(position[:, _PELVIS] - position[:, _UPPER_NECK])
    has_torso = (confidence[:, [_PELVIS, _UPPER_NECK]] >= CONFIDENT).all(1) & (torso > 0)
    limb = _length(position[:, _LIMB[:, 0]] - position[:, _LIMB[:, 2]])
    has_limb = (confidence[:, _LIMB].mean(-1) > CONFIDENT) & (limb > 0)
    has_limb &= (share_seen[:, _LIMB[:, ::2]] > 0).all(-1)
    half = np.where(has_torso[:, None], torso[:, None] * _SIDE_IN_TORSOS / 2, limb)[..., None]
    placed = (confidence[:, _CENTRE] >= CONFIDENT) & (has_torso[:, None] | has_limb)

    centres = position[:, _CENTRE]
    squares = np.concatenate([centres - half, centres + half], axis=-1)
    has_pose = keypoints[..., 2].max(1) >= CONFIDENT
    fallback = np.where(has_pose[:, None, None], people[:, None], canonical_boxes(people))
    boxes = np.where(placed[..., None], squares, fallback)
    return BodyParts(boxes.astype(np.float32), placed, _directions(position, confidence))


def _directions(
    position: Float[np.ndarray, "people points 2"], confidence: Float[np.ndarray, "people points"]
) -> Float[np.ndarray, "people parts 2"]:
    seen = confidence >= CONFIDENT
    bones = position[:, _BONE[:, 1]] - position[:, _BONE[:, 0]]
    known = seen[:, _BONE].min(-1)
    # The head points where it faces: from the visible ears and eyes to the nose.
    head, face_seen = PARTS.index("head"), seen[:, _EARS_AND_EYES, None]
    bones[:, head] = ((position[:, :1] - position[:, _EARS_AND_EYES]) * face_seen).sum(1)
    return (known[..., None] * bones / np.maximum(_length(bones), 1e-6)[..., None]).astype("f4")


def _length(vectors: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
    return np.hypot(vectors[..., 0], vectors[..., 1])
