"""Predictions as Label Studio's tasks, so that labelling is correcting."""

import os
import pathlib
import urllib.parse
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

from rbpasta_jax.inference.interactions import Box, Interaction
from tfds_hicodet.vocabulary import PERSON


def task(
    path: pathlib.Path, size: tuple[int, int], interactions: Iterable[Interaction]
) -> dict[str, Any]:
    """Each distinct box is one region, and each pair is one relation with all its verbs."""
    ids: dict[tuple[str, Box], str] = {}
    verbs: dict[tuple[str, ...], list[str]] = {}
    for found in interactions:
        ends = (PERSON, found.human_box), (found.object, found.object_box)
        pair = tuple(ids.setdefault(end, f"box{len(ids)}") for end in ends)
        verbs.setdefault(pair, []).append(found.verb)
    width, height = size
    regions = [
        {
            "id": id_,
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "value": {
                "x": 100 * x1 / width,
                "y": 100 * y1 / height,
                "width": 100 * (x2 - x1) / width,
                "height": 100 * (y2 - y1) / height,
                "rotation": 0,
                "rectanglelabels": [label],
            },
        }
        for (label, (x1, y1, x2, y2)), id_ in ids.items()
    ]
    relations = [
        {"type": "relation", "from_id": human, "to_id": thing, "direction": "right", "labels": own}
        for (human, thing), own in verbs.items()
    ]
    local = urllib.parse.quote(os.fsencode(os.path.abspath(path)).lstrip(b"/"))
    return {
        "data": {"image": f"/data/local-files/?d={local}"},
        "predictions": [{"model_version": "rbpasta", "result": regions + relations}],
    }


def config(verbs: Iterable[str], objects: Iterable[str]) -> bytes:
    """The labelling interface that the tasks need."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in (PERSON, *sorted({*objects} - {PERSON})):
        ElementTree.SubElement(labels, "Label", value=name)
    relations = ElementTree.SubElement(view, "Relations", choice="multiple")
    for name in sorted({*verbs}):
        ElementTree.SubElement(relations, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode() + b"\n"
