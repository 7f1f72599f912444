"""The JSON layout of PPDM and QPIC. It has no sizes, and numbers in place of names."""

import dataclasses
import pathlib
from typing import Any

import numpy as np

from tfds_hicodet import files, hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.formats.columns import Rows
from tfds_hicodet.formats.instances import read_names
from tfds_hicodet.records import Annotations, pairs_without_states
from tfds_hicodet.vocabulary import PERSON, Vocabulary

VOCABULARY = "vocabulary.json"  # beside the annotations


def read(content: list[Any], path: PathLike) -> Annotations:
    entries = Rows.numbered(path, "entry")
    names = entries.texts(entries.field(content, "file_name"), "file_name")
    images = Rows.of_images(path, names)
    is_hico = all("HICO_" in name for name in names)
    box_rows, boxes, box_images = images.nested(
        images.field(content, "annotations"), "annotations", "box"
    )
    rows, pairs, pair_images = images.nested(
        images.field(content, "hoi_annotation"), "hoi_annotation", "pair"
    )

    # The published training file counts pixels from 0, as predictions do; the test file from 1.
    from_zero = np.array(
        [
            not is_hico or "train2015" in name or ("img_id" in image and "test2015" not in name)
            for name, image in zip(names, content, strict=True)
        ]
    )
    corners = box_rows.inclusive_boxes(box_rows.field(boxes, "bbox"), "bbox")
    corners += from_zero[box_images, None]

    counts = np.bincount(box_images, minlength=len(names))
    first_box = (np.cumsum(counts) - counts)[pair_images]
    human, thing = (
        first_box + rows.ids(rows.field(pairs, key), key, 0, counts[pair_images] - 1)
        for key in ("subject_id", "object_id")
    )

    vocabulary = hico.vocabulary() if is_hico else _own_names(path)
    numbered = hico.coco_objects() if is_hico else dict(enumerate(vocabulary.objects, start=1))
    key = "category_id"
    verbs = rows.ids(rows.field(pairs, key), key, 1, len(vocabulary.verbs)) - 1
    numbers = box_rows.ids(box_rows.field(boxes, key), key, 1, max(numbered))
    index = {number: vocabulary.objects.index(name) for number, name in numbered.items()}
    met = list(
        zip(verbs.tolist(), [index.get(n, -1) for n in numbers[thing].tolist()], strict=True)
    )
    if not is_hico:
        good = numbers[human] == vocabulary.person + 1
        rule = f"the subject must have category_id {vocabulary.person + 1}, as {VOCABULARY} says"
        rows.require(good, numbers[human].tolist(), rule)
        vocabulary = dataclasses.replace(vocabulary, classes=tuple(sorted(set(met))))
    ids = {pair: position for position, pair in enumerate(vocabulary.classes)}
    classes = np.array([ids.get(pair, -1) for pair in met], np.int64)
    for row in np.flatnonzero(classes < 0)[:1]:
        rows.fail(
            row,
            f"verb {verbs[row] + 1} on COCO category {numbers[thing[row]]} is not a HICO-DET class."
            " Verbs count from 1, and categories are COCO's ids with their gaps",
        )
    return Annotations(
        vocabulary,
        names,
        np.zeros((len(names), 2), np.int64),
        pairs_without_states(corners[human], corners[thing], classes, vocabulary),
        pair_images,
        open_classes=not is_hico,
    )


def _own_names(path: PathLike) -> Vocabulary:
    if not (table := pathlib.Path(path).with_name(VOCABULARY)).exists():
        raise InputError(
            f"{path} is not HICO-DET's, since its images have other names, so its numbers need a "
            f'vocabulary. Write {table} as {{"verbs": ["smoke", ...], "objects": ["person", ...]}},'
            " each in the order of category_id, from 1."
        )
    content = found if isinstance(found := files.read_json(table), dict) else {}
    verbs, objects = read_names(content, "verbs", table), read_names(content, "objects", table)
    if PERSON not in objects:
        raise InputError(
            f"{table} has no object {PERSON!r}. Give the subjects' category that name."
        )
    return Vocabulary(verbs, objects, ())
