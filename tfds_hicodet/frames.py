"""Checks each record against its image, so that boxes and pixels share one frame."""

from __future__ import annotations

import dataclasses
import io
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from tfds_hicodet import boxes, images
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Detections, Record

if TYPE_CHECKING:
    from jaxtyping import Float

POSE_IOU = 0.5
_SLACK = 1.1  # detectors overshoot the frame a little


def fit(record: Record, path: str, *, is_test: bool) -> tuple[Record, bytes, dict[str, Any]]:
    """The record and image to store, and counts and lists of names for the audit."""
    data = pathlib.Path(path).read_bytes()
    try:
        stored = images.size(data, upright=False)
        images.decode(data, size=(1, 1))  # the cheapest way to read to the end
        size = record.size if all(record.size) else stored
        if turned := not _same_shape(stored, size):
            data, stored = _turned_upright(data, stored, size), stored[::-1]
        record = dataclasses.replace(record, size=size)
        _refuse_other_frame(record, stored)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    pairs = record.pairs
    humans, objects = _clip(pairs.human_boxes, size), _clip(pairs.object_boxes, size)
    outside = _changed(humans, pairs.human_boxes) + _changed(objects, pairs.object_boxes)
    if not is_test:  # the test labels are what results are compared on, so they stay as given
        pairs = pairs._replace(human_boxes=humans, object_boxes=objects)
    detections = record.detections._replace(boxes=_clip(record.detections.boxes, size))
    visible = boxes.area(detections.boxes) > 0
    people = np.array(list({*map(tuple, humans.tolist())})).reshape(-1, 1, 4)
    posed = (boxes.iou(people, record.poses.boxes) >= POSE_IOU).any(axis=1)
    audit = {
        "pair_boxes_clipped": 0 if is_test else outside,
        "pair_boxes_left_over_the_edge": outside if is_test else 0,
        "detections": int(visible.sum()),
        "detections_clipped": _changed(detections.boxes, record.detections.boxes),
        "detections_without_area": int((~visible).sum()),
        "poses": len(record.poses.boxes),
        "people": len(people),
        "people_without_a_pose": int((~posed).sum()),
        "images_of_another_scale": [record.name] * (stored != size),
        "images_turned_upright": [record.name] * turned,
    }
    detections = Detections(*(column[visible] for column in detections))
    return dataclasses.replace(record, pairs=pairs, detections=detections), data, audit


def _same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether one is the other scaled, with each side then rounded."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)


def _turned_upright(data: bytes, stored: tuple[int, int], size: tuple[int, int]) -> bytes:
    if not (_same_shape(stored[::-1], size) and images.size(data, upright=True) != stored):
        raise InputError(
            f"the image is {stored[0]}x{stored[1]} but is annotated as {size[0]}x{size[1]}, so its "
            "boxes would be misplaced. Use the image that was annotated, or correct its size "
            "([width, height]) and boxes."
        )
    file = io.BytesIO()
    Image.fromarray(images.decode(data, upright=True)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _refuse_other_frame(record: Record, stored: tuple[int, int]) -> None:
    width, height = record.size
    for given in record.pairs.human_boxes, record.pairs.object_boxes:
        for row in np.flatnonzero(boxes.area(_clip(given, record.size)) <= 0)[:1]:
            raise InputError(
                f"pair {row + 1} has a box wholly outside the {width}x{height} image. "
                "Correct it in the annotations."
            )
    corners = np.concatenate([record.detections.boxes, record.poses.boxes])[:, 2:]
    if stored[0] > width and (corners > _SLACK * np.array(record.size)).any():
        raise InputError(
            f"the image is {stored[0]}x{stored[1]} but is annotated as {width}x{height}, and its "
            "detections or poses overrun the latter. Scale them to the annotated size."
        )


def _clip(corners: Float[np.ndarray, "n 4"], size: tuple[int, int]) -> Float[np.ndarray, "n 4"]:
    return np.minimum(np.maximum(corners, 0), size * 2)


def _changed(a: Float[np.ndarray, "n 4"], b: Float[np.ndarray, "n 4"]) -> int:
    return int((a != b).any(axis=1).sum())
