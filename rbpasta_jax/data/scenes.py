"""An image's candidate people, objects and pairs."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rbpasta_jax import settings
from rbpasta_jax.data.parts import BodyParts, locate_parts
from tfds_hicodet.body import KEYPOINTS
from tfds_hicodet.boxes import iou
from tfds_hicodet.records import Detections, Poses
from tfds_hicodet.vocabulary import Vocabulary

MATCH_IOU = 0.5  # the protocol's threshold for "the same box"
MOST_SCORED = 128  # people in one photograph, and as many objects


class Scene(NamedTuple):
    """People come first among the things, so that one index serves both."""

    size: Float[np.ndarray, "2"]  # width, height
    things: Detections
    parts: BodyParts
    cut: Int[np.ndarray, "2"]  # people and objects that the caps left out

    @property
    def people(self) -> int:
        return len(self.parts.boxes)

    @property
    def pairs(self) -> Int[np.ndarray, "pairs 2"]:
        """Each person with every other thing, other people included."""
        return all_pairs(self.people, len(self.things.scores))


@functools.cache
def all_pairs(people: int, things: int) -> Int[np.ndarray, "pairs 2"]:
    return np.argwhere(~np.eye(people, things, dtype=bool))


def suppress(detections: Detections, threshold: float) -> Int[np.ndarray, " kept"]:
    """Per-class non-maximum suppression. Lists the survivors by falling score."""
    remaining = np.argsort(-detections.scores, kind="stable")
    kept = []
    while remaining.size:
        best, rest = remaining[0], remaining[1:]
        kept.append(best)
        overlaps = iou(detections.boxes[best], detections.boxes[rest]) > threshold
        remaining = rest[~(overlaps & (detections.objects[rest] == detections.objects[best]))]
    return np.array(kept, int)


def choose_things(
    detections: Detections,
    vocabulary: Vocabulary,
    config: settings.Candidates,
    extra: Detections | None = None,
) -> tuple[Detections, Int[np.ndarray, "2"]]:
    """The best detections. With `extra` they are for training: capped, and with what was missed."""
    wanted = np.zeros(len(vocabulary.objects), bool)
    wanted[[vocabulary.person, *(thing for _, thing in vocabulary.classes)]] = True
    usable = wanted[detections.objects] & (detections.scores >= config.min_score)
    things = _take(detections, usable)
    things = _take(things, suppress(things, config.nms_iou))
    things = _take(things, ~_doubtful_people(things, vocabulary.person, config.min_person))
    caps = (MOST_SCORED, MOST_SCORED)
    if extra is not None:
        missed = _missed(things, extra)
        things = Detections(*map(np.concatenate, zip(missed, things, strict=True)))
        caps = (config.max_people, config.max_objects)
    is_person = things.objects == vocabulary.person
    people, others = np.flatnonzero(is_person), np.flatnonzero(~is_person)
    kept = np.concatenate([people[: caps[0]], others[: caps[1]]])
    cut = np.maximum(np.subtract([len(people), len(others)], caps), 0)
    return _take(things, kept), cut


def _doubtful_people(things: Detections, person: int, least: float) -> Bool[np.ndarray, " things"]:
    """The best one stays, so that a photograph of one unclear person still gets an answer."""
    is_person = things.objects == person
    return is_person & (things.scores < min(least, things.scores[is_person].max(initial=0)))


def build_scene(
    size: tuple[int, int],
    detections: Detections,
    poses: Poses,
    vocabulary: Vocabulary,
    config: settings.Candidates,
    extra: Detections | None = None,
) -> Scene:
    things, cut = choose_things(detections, vocabulary, config, extra)
    people = things.boxes[things.objects == vocabulary.person]
    keypoints = np.zeros((len(people), KEYPOINTS, 3), np.float32)
    if len(poses.boxes):
        overlap = iou(people[:, None], poses.boxes[None])
        posed = overlap.max(1) > config.pose_iou
        keypoints[posed] = poses.keypoints[overlap.argmax(1)[posed]]
    parts = locate_parts(people, keypoints)
    return Scene(np.array(size, np.float32), things, parts, cut)


def _missed(found: Detections, true: Detections) -> Detections:
    covered = iou(true.boxes[:, None], found.boxes[None]) >= MATCH_IOU
    return _take(true, ~(covered & (true.objects[:, None] == found.objects)).any(1))


def _take(detections: Detections, index: np.ndarray) -> Detections:
    boxes, objects, scores = detections.take(index)
    return Detections(boxes.astype(np.float32), objects.astype(np.int32), scores.astype(np.float32))
