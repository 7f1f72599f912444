"""labelme's files: one JSON for each photograph."""

import math
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from tfds_hicodet import files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import groups, verbs
from tfds_hicodet.labelling.locating import first_that_differs
from tfds_hicodet.labelling.photograph import Photograph, object_name, reading, size_of, verbs_in
from tfds_hicodet.labelling.shapes import NO_BOX, Kind, Shape, box_around, box_around_ellipse

_KINDS: dict[str, Kind] = {
    "polygon": "outline",
    "mask": "outline",
    "line": "mark",
    "linestrip": "mark",
    "point": "other",
    "points": "other",
}


def read(paths: Sequence[pathlib.Path]) -> tuple[list[Photograph], list[str]]:
    """The labelled photographs, and notes for the audit."""
    found = []
    for path in paths:
        content = files.read_json(path)
        with reading(str(path), "labelme"):
            size = size_of(content.get("imageWidth"), content.get("imageHeight"))
            shapes = [_shape(shape) for shape in content["shapes"]]
            found.append(
                (Photograph(_photograph(path, content["imagePath"]), str(path), size), shapes)
            )
    return [photograph for photograph, _ in found], groups.add_interactions(found)


def _photograph(path: pathlib.Path, image_path: str) -> str:
    """labelme names a file after its photograph, and keeps `imagePath` when both are renamed."""
    stated = os.path.normpath(os.path.join(path.parent, image_path.replace("\\", "/")))
    name = path.stem + os.path.splitext(stated)[1]
    renamed = [os.path.join(folder, name) for folder in (os.path.dirname(stated), path.parent)]
    found = [*filter(os.path.isfile, dict.fromkeys([stated, *renamed]))]
    if other := first_that_differs(found):
        raise InputError(
            f"its imagePath is {image_path!r}, so it may label {found[0]} or {other}. Correct "
            "imagePath, and give the file its photograph's name."
        )
    if not found and stated != renamed[0]:
        raise InputError(
            f"its imagePath is {image_path[:200]!r}, and neither that nor {name!r} is there. Put "
            "its photograph beside it, under that name."
        )
    return next((own for own in renamed if own in found), stated)


def _shape(shape: dict[str, Any]) -> Shape:
    drawn_as = shape.get("shape_type") or "polygon"  # all that early versions could draw
    kind, label, points = _KINDS.get(drawn_as, "box"), shape["label"], shape["points"]
    # Other tools that write this format add `attributes`.
    carried = verbs.in_attributes((shape.get("flags") or {}) | (shape.get("attributes") or {}))
    if own := verbs.in_free_text(shape.get("description") or ""):
        carried["descriptions"] = own
    if kind == "mark" and (own := verbs_in(label)):
        carried[verbs.MARKS] = own
    if drawn_as == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(*points)
        box = box_around_ellipse(x, y, radius, radius)
    else:
        box = box_around(points) if kind in ("box", "outline") else NO_BOX
    group = None if shape.get("group_id") in (None, "") else int(shape["group_id"])
    return Shape(kind, object_name(label), box, carried, group)
