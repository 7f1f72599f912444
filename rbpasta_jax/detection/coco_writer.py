"""Detections and poses as the entries of COCO's results format."""

import pathlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from tfds_hicodet import hico
from tfds_hicodet.records import Detections, Poses

Entries = list[dict[str, Any]]


def image_ids(names: Sequence[str]) -> dict[str, int | str]:
    """The numbers that end the names, as COCO's tools expect; the names if any is unclear."""
    endings = (re.search(r"(?<!\d)\d{1,15}$", pathlib.PurePath(name).stem) for name in names)
    numbers = [int(ending[0]) for ending in endings if ending]
    ids: Sequence[int | str] = numbers if len(set(numbers)) == len(names) else names
    return dict(zip(names, ids, strict=True))


def category_ids(labels: Sequence[str]) -> dict[int, int | str]:
    """COCO's id for each of a detector's labels that has one, and the name for any other."""
    coco = hico.coco_objects()
    if coco.items() <= dict(enumerate(labels)).items():
        added = {index: labels[index] for index in range(max(coco) + 1, len(labels))}
        return {id_: id_ for id_ in coco} | added  # the rest only fill the gaps in COCO's numbering
    ids = {name: id_ for id_, name in coco.items()}
    return {index: ids.get(label, label) for index, label in enumerate(labels)}


def detection_entries(
    detections: Detections, categories: dict[int, int | str], labels: Sequence[str]
) -> Entries:
    """The name beside each number leaves a reader no doubt about the numbering."""
    return [
        {
            "category_id": categories[label],
            "category_name": labels[label],
            "bbox": _bbox(box),
            "score": round(float(score), 5),
        }
        for box, label, score in zip(*detections, strict=True)
        if label in categories
    ]


def pose_entries(poses: Poses, scores: Float[np.ndarray, " poses"]) -> Entries:
    return [
        {
            "category_id": 1,
            "bbox": _bbox(box),
            "score": round(float(score), 5),
            "keypoints": keypoints.astype(float).round(3).ravel().tolist(),
        }
        for box, keypoints, score in zip(*poses, scores, strict=True)
    ]


def _bbox(box: Float[np.ndarray, " 4"]) -> list[float]:
    return np.concatenate([box[:2], box[2:] - box[:2]], dtype=float).round(2).tolist()
