"""The rule, measured in the picture: does a part that it names touch the object, or face it?"""

import numpy as np
from jaxtyping import Float

from rbpasta_jax.scoring.triplets import Triplets
from tfds_hicodet.body import PARTS
from tfds_hicodet.boxes import area
from tfds_hicodet.vocabulary import NO_INTERACTION

_HEAD = PARTS.index("head")
# Distances, in roots of the person's area:
_TOUCH, _SIGHT = 0.1, 0.5  # at which contact has fallen to a half
_UNPLACED = 0.05  # added for a part that no pose placed, which may be anywhere in its box


def contact(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    """A class without a rule takes any part's contact. Touching says nothing for no_interaction."""
    (boxes, placed, directions), pair_boxes = triplets.candidates.parts, triplets.candidates.boxes
    centres, thing = (boxes[..., :2] + boxes[..., 2:]) / 2, pair_boxes[:, 1, None]
    low, high = (np.where(placed[..., None], centres, side) for side in np.split(boxes, 2, -1))
    gaps = np.maximum(thing[..., :2] - high, low - thing[..., 2:]).clip(0)
    scale = np.sqrt(np.maximum(area(pair_boxes[:, :1]), 1))
    distances = np.linalg.norm(gaps, axis=-1) / scale + _UNPLACED * ~placed
    contacts = 1 / (1 + (distances / _TOUCH) ** 2)

    towards = (thing[:, 0, :2] + thing[:, 0, 2:]) / 2 - centres[:, _HEAD]
    cosine = (directions[:, _HEAD] * towards).sum(-1) / np.maximum(np.hypot(*towards.T), 1)
    facing = ((1 + cosine) / 2) ** 2 / (1 + (distances[:, _HEAD] / _SIGHT) ** 2)
    contacts[:, _HEAD] = np.maximum(contacts[:, _HEAD], facing)

    rules = triplets.model.grounded_rules + 1e-6  # a row of zeros is no rule either
    rules = (rules / rules.max(1, keepdims=True)).astype(np.float32)
    best = np.zeros(len(triplets.pairs), np.float32)
    for part, rule in zip(contacts.T.astype(np.float32), rules.T, strict=True):
        np.maximum(best, part[triplets.pairs] * rule[triplets.classes], out=best)
    interacts = [verb != NO_INTERACTION for verb, _ in triplets.model.vocabulary.class_names]
    return np.log(best) * np.array(interacts)[triplets.classes]
