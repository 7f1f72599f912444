"""Datasets with HICO-DET's classes and part states but stand-in pixels, for timing."""

import functools
import io
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson
from PIL import Image, ImageDraw

from tfds_hicodet import hico
from tfds_hicodet.body import GROUP_OF_PART, GROUPS, PARTS
from tfds_hicodet.images import decode
from tfds_hicodet.records import Pairs, Record
from tfds_hicodet.vocabulary import NO_INTERACTION

_SHRINK = 8
_UNKNOWN_SIZE = (640, 480)  # HAKE gives no size for images without pairs


def write_dataset(
    folder: pathlib.Path,
    records: Sequence[Record],
    detections: Callable[[Record], list[dict[str, Any]]],
    image: Callable[[tuple[int, int]], bytes],
    test: Sequence[Record] = (),
) -> None:
    """In the layout of a user's own dataset. Without `test`, the first record is that split."""
    vocabulary = hico.vocabulary()
    states = [state for state in vocabulary.part_states if state[1] != NO_INTERACTION]
    for split, members in ("train", records), ("test", test or records[:1]):
        (images := folder / "images" / split).mkdir(parents=True)
        for record in members:
            (images / record.name).write_bytes(image(size_of(record)))
        instances = {
            "verbs": vocabulary.verbs,
            "objects": vocabulary.objects,
            "correspondence": [(i, o, v) for i, (v, o) in enumerate(vocabulary.classes)],
            "part_states": {group: [s for g, s in states if g == group] for group in GROUPS},
            "rare": vocabulary.rare,
            "filenames": [record.name for record in members],
            "size": [size_of(record) for record in members],
            "annotation": [_annotation(record.pairs) for record in members],
        }
        found = [detection for record in members for detection in detections(record)]
        (folder / f"instances_{split}.json").write_bytes(orjson.dumps(instances))
        (folder / f"detections_{split}.json").write_bytes(orjson.dumps(found))


def _annotation(pairs: Pairs) -> dict[str, Any]:
    def by_part(row: int) -> dict[str, list[str]]:
        named = [hico.vocabulary().part_states[i] for i in np.flatnonzero(pairs.states[row])]
        return {
            PARTS[part]: [state for group, state in named if group == GROUPS[GROUP_OF_PART[part]]]
            for part in np.flatnonzero(pairs.active_parts[row])
        }

    return {
        "boxes_h": np.add(pairs.human_boxes, (1, 1, 0, 0)).tolist(),
        "boxes_o": np.add(pairs.object_boxes, (1, 1, 0, 0)).tolist(),
        "hoi": pairs.classes.tolist(),
        "states": [by_part(row) if known else None for row, known in enumerate(pairs.has_states)],
    }


def size_of(record: Record) -> tuple[int, int]:
    return record.size if all(record.size) else _UNKNOWN_SIZE


@functools.cache
def stand_in_image(size: tuple[int, int], photograph: pathlib.Path | None = None) -> bytes:
    """A tiny drawing, or a photograph that costs as much to copy and decode as the real one."""
    if photograph:
        image = Image.fromarray(decode(photograph.read_bytes(), size=size))
    else:
        image = Image.linear_gradient("L").resize([round(side / _SHRINK) for side in size])
    ImageDraw.Draw(image).text((1, 1), "stand-in", fill=255)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95)
    return file.getvalue()


def simulated_detections(
    record: Record, rng: np.random.Generator, distractors: int = 3
) -> list[dict[str, Any]]:
    vocabulary = hico.vocabulary()
    true = {(vocabulary.person, *box) for box in record.pairs.human_boxes.tolist()}
    for index, box in zip(record.pairs.classes, record.pairs.object_boxes.tolist(), strict=True):
        true.add((vocabulary.classes[index][1], *box))
    stray = np.sort(rng.random((distractors, 2, 2)) * size_of(record), axis=1).reshape(-1, 4)
    objects = rng.integers(len(vocabulary.objects), size=distractors)
    table = np.array([*sorted(true), *np.column_stack([objects, stray])])
    boxes = np.hstack([table[:, 1:3], table[:, 3:] - table[:, 1:3]])
    boxes += rng.uniform(-0.06, 0.06, boxes.shape) * np.tile(boxes[:, 2:], 2)
    scores = np.append(rng.uniform(0.5, 1, len(true)), rng.uniform(0.2, 0.7, distractors))
    return [
        {
            "image_id": record.name,
            "category_id": vocabulary.objects[int(thing)],
            "bbox": box,
            "score": round(score, 3),
        }
        for thing, box, score in zip(
            table[:, 0], boxes.round(1).tolist(), scores.tolist(), strict=True
        )
    ]
