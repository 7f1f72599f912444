"""A prediction in the plain forms that other libraries take. It imports none of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tfds_hicodet.errors import InputError

if TYPE_CHECKING:  # whose methods call this module
    from rbpasta_jax.answers.interactions import Box, Interaction, Prediction

Side = Literal["human", "object"]

_CORNERS = [f"{side}_{corner}" for side in "ho" for corner in ("x1", "y1", "x2", "y2")]
COLUMNS = ("image", "verb", "object", "score", *_CORNERS, "phrase", "person")
_NAMES = ("verb", "object", "phrase")


def as_dict(found: Interaction) -> dict[str, Any]:
    """`dataclasses.asdict` is slower, and keeps tuples and NumPy's numbers."""
    return {
        "verb": found.verb,
        "object": found.object,
        "score": float(found.score),
        "human_box": _corners(found.human_box),
        "object_box": None if found.object_box is None else _corners(found.object_box),
        "phrase": found.phrase,
        "person": int(found.person),
        "attention": _numbers(found.attention),
        "rule": _numbers(found.rule),
        "part_boxes": {part: _corners(box) for part, box in found.part_boxes.items()},
        "part_states": {group: _numbers(own) for group, own in found.part_states.items()},
    }


def row(image: str, found: Interaction) -> dict[str, Any]:
    thing = [None] * 4 if found.object_box is None else _corners(found.object_box)
    values = image, found.verb, found.object, float(found.score), *_corners(found.human_box), *thing
    return dict(zip(COLUMNS, (*values, found.phrase, int(found.person)), strict=True))


def for_supervision(prediction: Prediction, side: Side, phrases: Sequence[str]) -> dict[str, Any]:
    boxed = _boxed(prediction, side)
    answers = [found for found, _ in boxed]
    unlisted = sorted({found.phrase for found in prediction.interactions} - {*phrases})
    numbers = {phrase: number for number, phrase in enumerate([*phrases, *unlisted])}
    data = {name: np.array([getattr(found, name) for found in answers], str) for name in _NAMES}
    data["class_name"] = data["phrase"]  # which supervision's annotators show
    data["person"] = np.array([found.person for found in answers], int)
    return {
        "xyxy": np.array([box for _, box in boxed], np.float32).reshape(-1, 4),
        "confidence": np.array([found.score for found in answers], np.float32),
        "class_id": np.array([numbers[found.phrase] for found in answers], int),
        "data": data,
    }


def for_fiftyone(prediction: Prediction, side: Side) -> list[dict[str, Any]]:
    width, height = map(float, prediction.photograph.size)
    return [
        {
            "label": found.phrase,
            "bounding_box": [x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height],
            "confidence": float(found.score),
            "verb": found.verb,
            "object": found.object,
            "person": int(found.person),
        }
        for found, (x1, y1, x2, y2) in _boxed(prediction, side)
    ]


def _boxed(prediction: Prediction, side: Side) -> list[tuple[Interaction, list[float]]]:
    if side not in ("human", "object"):
        raise InputError(f"boxes cannot be {side!r}. Give 'human' or 'object'.")
    boxes = ((found, getattr(found, f"{side}_box")) for found in prediction.interactions)
    return [(found, _corners(box)) for found, box in boxes if box is not None]


def _corners(box: Box) -> list[float]:
    return list(map(float, box))


def _numbers(named: Mapping[str, float]) -> dict[str, float]:
    return dict(zip(named, map(float, named.values()), strict=True))
