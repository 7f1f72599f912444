"""Checks each record against its image, so that boxes and pixels share one frame."""

from __future__ import annotations

import dataclasses
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np
import tqdm

from tfds_hicodet import boxes, images
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Detections, Record

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jaxtyping import Float

POSE_IOU = 0.5
_SLACK = 1.1  # detectors overshoot the frame a little
_FAULTS_SHOWN = 20


class _Sideways(InputError):
    pass


def fit(
    record: Record, path: str, *, is_test: bool, stored_pixels: bool = False
) -> tuple[Record, bytes, dict[str, Any]]:
    """The record and image to store, and counts and lists of names for the audit."""
    try:
        data = pathlib.Path(path).read_bytes()
        images.decode(data, size=(1, 1))  # the cheapest way to read to the end
        tagged = images.has_orientation(data)
        turned, actual = _frame(record, data, tagged, stored_pixels)
        size = record.size if all(record.size) else actual
        record = dataclasses.replace(record, size=size)
        _refuse_other_frame(record, actual)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the file.") from None

    pairs = record.pairs
    humans, objects = _clip(pairs.human_boxes, size), _clip(pairs.object_boxes, size)
    outside = _changed(humans, pairs.human_boxes) + _changed(objects, pairs.object_boxes)
    if not is_test:  # the test labels are what results are compared on, so they stay as given
        pairs = pairs._replace(human_boxes=humans, object_boxes=objects)
    detections = record.detections._replace(boxes=_clip(record.detections.boxes, size))
    visible = boxes.area(detections.boxes) > 0
    people = np.array(list({*map(tuple, boxes.given(humans).tolist())})).reshape(-1, 1, 4)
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
        "images_of_another_scale": [record.name] * (actual != size),
        "images_turned_upright": [record.name] * turned,
        "images_in_stored_pixels": [record.name] * (tagged and not turned),
        "animations_cut_to_one_frame": [record.name] * images.is_animation(data),
    }
    detections = Detections(*(column[visible] for column in detections))
    data = images.marked_upright(data) if turned else data
    return dataclasses.replace(record, pairs=pairs, detections=detections), data, audit


def all_faults(photographs: Iterable[tuple[Record, str]], stored_pixels: bool) -> InputError | None:
    """One error for all the photographs that `fit` refuses, so that one round mends them."""
    sideways, others = {}, {}
    for record, path in tqdm.tqdm(list(photographs), "Checking", leave=False, disable=None):
        try:
            fit(record, path, is_test=False, stored_pixels=stored_pixels)
        except _Sideways as error:
            sideways[path] = str(error)
        except InputError as error:
            others[path] = str(error)
    lines = [*others.values()][:_FAULTS_SHOWN]
    if len(others) > _FAULTS_SHOWN:
        lines.append(f"These cannot be used either: {', '.join([*others][_FAULTS_SHOWN:])}")
    lines += [*sideways.values()][:1]
    if len(sideways) > 1:
        lines.append(f"The same holds for {len(sideways) - 1} more: {', '.join([*sideways][1:])}")
    return InputError("\n".join(lines)) if lines else None


def _same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether one is the other scaled, with each side then rounded."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)


def _frame(
    record: Record, data: bytes, tagged: bool, stored_pixels: bool
) -> tuple[bool, tuple[int, int]]:
    """Whether the boxes are on the image turned upright, and the image's size in their frame."""
    turned = tagged and not stored_pixels
    usual = images.size(data, upright=turned)
    other = images.size(data, upright=not turned) if tagged else usual
    if not all(record.size):
        corners = boxes.given(np.concatenate(record.pairs[:2]))[:, 2:] / _SLACK
        if turned and (corners > usual).any() and (corners <= other).all():
            raise InputError(
                f"its boxes overrun the upright {usual[0]}x{usual[1]} image, and fit its stored "
                "pixels. If they were drawn on those, give --stored-pixels; else correct them."
            )
        return turned, usual
    for frame in (turned, usual), (not turned, other):
        if _same_shape(frame[1], record.size):
            return frame
    width, height = record.size
    problem = f"the image is {usual[0]}x{usual[1]} but is annotated as {width}x{height}"
    if _same_shape(usual[::-1], record.size):
        raise _Sideways(
            f"{problem}: it is sideways, and no EXIF tag says which way. Turn it as it was when "
            "it was labelled, or correct its size ([width, height])."
        )
    raise InputError(
        f"{problem}, so its boxes would be misplaced. Use the image that was annotated, or correct "
        "its size ([width, height]) and boxes."
    )


def _refuse_other_frame(record: Record, actual: tuple[int, int]) -> None:
    width, height = record.size
    for given in record.pairs.human_boxes, record.pairs.object_boxes:
        for row in np.flatnonzero(boxes.area(_clip(given, record.size)) <= 0)[:1]:
            raise InputError(
                f"pair {row + 1} has a box wholly outside the {width}x{height} image. "
                "Correct it in the annotations."
            )
    corners = np.concatenate([record.detections.boxes, record.poses.boxes])[:, 2:]
    if actual[0] > width and (corners > _SLACK * np.array(record.size)).any():
        raise InputError(
            f"the image is {actual[0]}x{actual[1]} but is annotated as {width}x{height}, and its "
            "detections or poses overrun the latter. Scale them to the annotated size."
        )


def _clip(corners: Float[np.ndarray, "n 4"], size: tuple[int, int]) -> Float[np.ndarray, "n 4"]:
    return np.minimum(np.maximum(corners, 0), size * 2)


def _changed(a: Float[np.ndarray, "n 4"], b: Float[np.ndarray, "n 4"]) -> int:
    return int((boxes.given(a) != boxes.given(b)).any(axis=1).sum())
