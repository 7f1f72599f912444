"""What the model is given: boxes and region features, and never a label.

Axes: `people`, `things` (all boxes, people included) and `pairs` count one image's items, or a
packed row's capacity once `*rows` is in front.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from rbpasta_jax.data.parts import BodyParts, canonical_boxes
from rbpasta_jax.data.scenes import Scene
from tfds_hicodet.body import PARTS
from tfds_hicodet.boxes import enclosing
from tfds_hicodet.records import Detections

AnyArray: TypeAlias = Any  # NumPy while a batch is built, JAX inside the model


class People(NamedTuple):
    boxes: Float[AnyArray, "*rows people 4"]
    scores: Float[AnyArray, "*rows people"]
    image_sizes: Float[AnyArray, "*rows people 2"]
    parts: BodyParts


class Links(NamedTuple):
    person: Int[AnyArray, "*rows pairs"]
    thing: Int[AnyArray, "*rows pairs"]
    valid: Bool[AnyArray, "*rows pairs"]
    attention: Float[AnyArray, "*rows pairs parts"]  # the layout prior's logits, or zeros


class Layout(NamedTuple):
    people: People
    things: Detections
    links: Links


class Regions(NamedTuple):
    """One vector for each region: its features, or before the backbone its box as fractions."""

    person: Float[AnyArray, "*rows people _"]
    parts: Float[AnyArray, "... parts _"]  # by person, and until one is chosen also by variant
    scene: Float[AnyArray, "*rows people _"]
    thing: Float[AnyArray, "*rows things _"]
    union: Float[AnyArray, "*rows pairs _"]


def region_boxes(scene: Scene) -> Regions:
    """Parts come in two variants, from the pose and canonical, so that a pose can be dropped."""
    boxes, pairs = scene.things.boxes, scene.pairs
    people, whole = boxes[: scene.people], np.tile(scene.size, 2)
    in_pixels = Regions(
        person=people,
        parts=np.stack([scene.parts.boxes, canonical_boxes(people)], axis=1),
        scene=np.tile(whole * np.array([0, 0, 1, 1], np.float32), (scene.people, 1)),
        thing=boxes,
        union=enclosing(boxes[pairs[:, 0]], boxes[pairs[:, 1]]),
    )
    return Regions(*(np.clip(field / whole, 0, 1) for field in in_pixels))


def arrange(scene: Scene, attention: Float[np.ndarray, "pairs parts"] | None = None) -> Layout:
    """Boxes are measured from the image's centre, so that mirroring needs no image size."""
    centre, pairs = np.tile(scene.size, 2) / 2, scene.pairs.astype(np.int32)
    things = scene.things._replace(boxes=scene.things.boxes - centre)
    parts = scene.parts._replace(boxes=scene.parts.boxes - centre)
    count = scene.people
    people = People(
        things.boxes[:count], things.scores[:count], np.tile(scene.size, (count, 1)), parts
    )
    attention = np.zeros((len(pairs), len(PARTS)), np.float32) if attention is None else attention
    return Layout(
        people, things, Links(pairs[:, 0], pairs[:, 1], np.ones(len(pairs), bool), attention)
    )
