"""Predictions as Label Studio's tasks, so that labelling is correcting."""

import os
import pathlib
import shlex
import statistics
import urllib.parse
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

from rbpasta_jax.answers.interactions import Box, Interaction, Prediction
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import NO_OBJECT, PERSON

TASKS, CONFIG = "label_studio_tasks.json", "label_studio_config.xml"
_ROOT = ".label_studio"  # hidden, so that no search for photographs follows its link


def served_folder(photographs: Iterable[pathlib.Path]) -> pathlib.Path:
    """The nearest that holds them all."""
    folders = [os.path.dirname(os.path.abspath(path)) for path in photographs]
    if pathlib.Path.home().is_relative_to(folder := pathlib.Path(os.path.commonpath(folders))):
        raise InputError(
            f"Label Studio would have to serve all of {folder} to show these photographs. Put them "
            "in a folder of their own."
        )
    return folder


def instructions(output: pathlib.Path, photographs: Iterable[pathlib.Path]) -> str:
    """Label Studio takes only a folder below its root, so the root holds nothing but a link."""
    folder, root = served_folder(photographs), pathlib.Path(os.path.abspath(output), _ROOT)
    shown, quoted_root = shlex.quote(str(folder)), shlex.quote(str(root))
    text = f"""\
To correct the answers, start Label Studio for this machine and these photographs alone:
  mkdir -p {quoted_root} && ln -sfn {shown} {quoted_root}/
  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true \\
  LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={quoted_root} \\
  label-studio start --internal-host 127.0.0.1
Create a project with the labelling interface in {output / CONFIG}.
Add {root / folder.name} as its local source storage, and do not sync it.
Import {output / TASKS}, correct and submit the tasks, and export them as JSON. Then:
  rbpasta prepare EXPORT.json --images {shown}"""
    return os.fsencode(text).decode(errors="backslashreplace")


def task(path: pathlib.Path, served: pathlib.Path, prediction: Prediction) -> dict[str, Any]:
    """Of the answers that reach the threshold and have both boxes.

    Each distinct box is one region, and each pair is one relation with all its verbs.
    """
    answers = [found for found in prediction.above_threshold().interactions if found.object_box]
    by_box: dict[tuple[str, Box], list[Interaction]] = {}
    by_pair: dict[tuple[tuple[str, Box], ...], list[Interaction]] = {}
    for found in answers:
        assert found.object_box
        ends = (PERSON, found.human_box), (found.object, found.object_box)
        by_pair.setdefault(ends, []).append(found)
        for end in ends:
            by_box.setdefault(end, []).append(found)
    ids = {end: f"box{number}" for number, end in enumerate(by_box)}
    width, height = prediction.photograph.size
    regions = [
        {
            "id": ids[label, (x1, y1, x2, y2)],
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "score": max(found.score for found in own),
            # Label Studio shows no score on a relation, and shows this with the region.
            "meta": {"text": [", ".join(f"{found.verb} {found.score:.2f}" for found in own)]},
            "value": {
                "x": 100 * x1 / width,
                "y": 100 * y1 / height,
                "width": 100 * (x2 - x1) / width,
                "height": 100 * (y2 - y1) / height,
                "rotation": 0,
                "rectanglelabels": [label],
            },
        }
        for (label, (x1, y1, x2, y2)), own in by_box.items()
    ]
    relations = [
        {
            "type": "relation",
            "from_id": ids[human],
            "to_id": ids[thing],
            "direction": "right",
            "labels": [found.verb for found in own],
            "score": max(found.score for found in own),
        }
        for (human, thing), own in by_pair.items()
    ]
    score = statistics.fmean(found.score for found in answers) if answers else 0.0
    local = urllib.parse.quote(os.fsencode(os.path.relpath(path, served.parent)))
    guess = {"model_version": "rbpasta", "score": score, "result": regions + relations}
    return {"data": {"image": f"/data/local-files/?d={local}"}, "predictions": [guess]}


def config(verbs: Iterable[str], objects: Iterable[str]) -> bytes:
    """The labelling interface that the tasks need."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    labels = ElementTree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in (PERSON, *sorted({*objects} - {PERSON, NO_OBJECT})):
        ElementTree.SubElement(labels, "Label", value=name)
    relations = ElementTree.SubElement(view, "Relations", choice="multiple")
    for name in sorted({*verbs}):
        ElementTree.SubElement(relations, "Relation", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode").encode() + b"\n"
