"""labelme's files: one JSON for each photograph."""

import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from tfds_hicodet import files
from tfds_hicodet.labelling import groups
from tfds_hicodet.labelling.photograph import (
    Photograph,
    Shape,
    box_around,
    object_name,
    reading,
    size_of,
    verbs_in,
)

_POINTS = ("point", "points")


def read(paths: Sequence[pathlib.Path], folder: pathlib.Path) -> list[Photograph]:
    found = []
    for path in paths:
        content = files.read_json(path)
        with reading(str(path), "labelme"):
            name = path.parent.relative_to(folder) / content["imagePath"].replace("\\", "/")
            size = size_of(content.get("imageWidth"), content.get("imageHeight"))
            shapes = [_shape(s) for s in content["shapes"] if s.get("shape_type") not in _POINTS]
            found.append((Photograph(os.path.normpath(name), str(path), size), shapes))
    return groups.add_interactions(found)


def _shape(shape: dict[str, Any]) -> Shape:
    object_name(label := shape["label"])
    points, kind = shape["points"], shape.get("shape_type")
    if kind == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(*points)
        points = (x - radius, y - radius), (x + radius, y + radius)
    # Other tools that write this format add `attributes`.
    verbs = groups.verbs_of((shape.get("flags") or {}) | (shape.get("attributes") or {}))
    box = None if kind in ("line", "linestrip") else box_around(points)
    group = None if shape.get("group_id") in (None, "") else int(shape["group_id"])
    return Shape(label, box, verbs or verbs_in([shape.get("description") or ""]), group)
