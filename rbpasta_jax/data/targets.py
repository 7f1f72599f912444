"""Training targets: annotated rows matched to candidate pairs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit

from rbpasta_jax.data.layout import AnyArray
from rbpasta_jax.data.scenes import MATCH_IOU, Scene
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.body import PARTS
from tfds_hicodet.boxes import iou
from tfds_hicodet.records import Detections, Pairs
from tfds_hicodet.states import settle_idle
from tfds_hicodet.vocabulary import NO_INTERACTION, Vocabulary

_SOFT_SPAN = 0.3  # of IoU, around the threshold


class Targets(NamedTuple):
    """Each target has a weight; padding and unknown labels weigh nothing."""

    classes: Float[AnyArray, "*rows pairs slots"]
    class_weights: Float[AnyArray, "*rows pairs slots"]
    interacts: Bool[AnyArray, "*rows pairs"]
    counts: Bool[AnyArray, "*rows pairs"]  # whether the pair enters the loss at all
    attention: Float[AnyArray, "*rows pairs parts"]
    has_attention: Bool[AnyArray, "*rows pairs"]
    states: Bool[AnyArray, "*rows pairs states"]
    has_states: Bool[AnyArray, "*rows pairs"]
    offsets: Float[AnyArray, "*rows pairs slots"]  # the scorer's log-odds, which the heads correct
    pulls: Float[AnyArray, "*rows pairs slots"]  # of each correction towards zero


def overlap_rows(
    things: Detections,
    links: Int[np.ndarray, "pairs 2"],
    truth: Pairs,
    class_objects: Int[np.ndarray, " classes"],
) -> Float[np.ndarray, "pairs rows"]:
    """The lesser of the two boxes' IoUs, or zero for another kind of object.

    Rows that were drawn apart for each verb meet again on the one candidate that covers them.
    """
    boxes, (person, thing) = things.boxes[:, None], links.T
    humans, objects = iou(boxes, truth.human_boxes), iou(boxes, truth.object_boxes)
    objects *= things.objects[:, None] == class_objects[truth.classes]
    return np.minimum(humans[person], objects[thing])


def soft_match(overlaps: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """A box that misses by a pixel looks just like one that hits."""
    return np.clip(0.5 + (overlaps - MATCH_IOU) / _SOFT_SPAN, 0, 1)


class Labeller:
    """Makes the targets of a scene's pairs from the annotated rows that training may see."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        class_counts: Int[np.ndarray, " classes"],
        *,
        has_states: bool,
        weigh_rare_classes: bool,
        soft_matches: bool,
        class_rules: Float[np.ndarray, "classes parts"] | None,
        image_rules: Mapping[tuple[str, int], Float[np.ndarray, " parts"]],
        is_sample: bool = True,
        half_trust: float = 0,
    ) -> None:
        """`is_sample` says that a withheld row may be of a class that training shows."""
        self._is_sample = is_sample
        verbs, self._class_objects = np.array(vocabulary.classes).T
        self._slots, self._soft_matches = slot_classes(vocabulary), soft_matches
        self._is_idle = np.array(vocabulary.verbs)[verbs] == NO_INTERACTION
        # A class that training never shows is unknown rather than always absent.
        self._is_known = class_counts > 0
        self._pulls = half_trust / np.maximum(np.bincount(verbs, class_counts)[verbs], 1)
        rarity = np.log10(max(class_counts.sum(), 1) / np.maximum(class_counts, 1))
        self._positive_weights = (
            np.maximum(rarity, 1) if weigh_rare_classes else np.ones(len(verbs))
        )
        no_rules = np.ones((len(verbs), len(PARTS)), np.float32)
        self._class_rules = no_rules if class_rules is None else class_rules
        self._image_rules = image_rules
        # If only the negatives had a target, attention would learn to be zero everywhere.
        self._teaches_attention = bool(
            has_states or image_rules or has_rule(self._class_rules).any()
        )
        self._part_states = vocabulary.part_states

    def __call__(
        self,
        name: str,
        scene: Scene,
        truth: Pairs,
        withheld: Pairs,
        offsets: Float[np.ndarray, "pairs slots"] | None = None,
    ) -> Targets:
        """A candidate on a `withheld` row is left out of the loss, not made a negative."""
        is_boxed = ~np.isnan(truth.object_boxes[:, 0])
        unboxed, truth = truth.classes[~is_boxed], Pairs(*(own[is_boxed] for own in truth))
        overlaps = overlap_rows(scene.things, scene.pairs, truth, self._class_objects)
        shown = overlaps >= MATCH_IOU
        hidden = overlap_rows(scene.things, scene.pairs, withheld, self._class_objects) >= MATCH_IOU
        slots = self._slots[scene.things.objects[scene.pairs[:, 1]]]
        in_slot = slots[..., None] == truth.classes
        classes = (in_slot & shown[:, None]).any(-1)
        # A withheld row may have any verb. To spare only its own would say that the rest are false.
        unknown = hidden.any(1, keepdims=True) & self._is_sample & ~classes
        unknown |= np.isin(slots, unboxed) & ~classes  # the label does not say which pair it is
        known = (slots != EMPTY) & self._is_known[slots] & ~unknown
        weights = known * np.where(classes, self._positive_weights[slots], 1)
        interacts = shown.any(1)
        counts = (interacts | ~hidden.any(1)) & (slots[:, 0] != EMPTY)
        if self._soft_matches:
            degrees = soft_match(overlaps)
            classes = (in_slot * degrees[:, None]).max(-1, initial=0)

        offsets = np.zeros(slots.shape) if offsets is None else offsets
        # A pair that is plainly false, and known to be, does not hold the correction back.
        pulls = self._pulls[slots] * (slots != EMPTY) * np.maximum(expit(offsets), classes)
        attention, is_labelled = self._attention(name, truth)
        labelled = shown & is_labelled
        with_states = shown & truth.has_states
        return Targets(
            classes=classes.astype(np.float32),
            class_weights=weights.astype(np.float32),
            interacts=interacts,
            counts=counts,
            attention=(labelled[..., None] * attention).max(1, initial=0),
            has_attention=(labelled.any(1) | ~interacts) & self._teaches_attention,
            states=settle_idle(with_states @ truth.states, self._part_states),
            has_states=with_states.any(1),
            offsets=offsets.astype(np.float32),
            pulls=pulls.astype(np.float32),
        )

    def _attention(
        self, name: str, truth: Pairs
    ) -> tuple[Float[np.ndarray, "rows parts"], Bool[np.ndarray, " rows"]]:
        """The picture's own rule, else the labelled part states, else the class's rule."""
        is_idle, rules = self._is_idle[truth.classes], self._class_rules[truth.classes]
        attention = np.where(
            truth.has_states[:, None], truth.active_parts, rules * ~is_idle[:, None]
        )
        is_labelled = truth.has_states | is_idle | has_rule(rules)
        for row, index in enumerate(truth.classes.tolist() if self._image_rules else ()):
            if (name, index) in self._image_rules:
                attention[row], is_labelled[row] = self._image_rules[name, index], True
        return attention.astype(np.float32), is_labelled
