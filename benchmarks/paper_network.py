"""The paper's network on 480x640 images of noise, with a chosen number of people and objects."""

import io
import pathlib
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.stand_in import write_dataset
from benchmarks.timing import stand_in_experiment
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet import hico
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.records import NO_DETECTIONS, NO_POSES, Pairs, Record

POSITIVES = 15


def paper_experiment(data: pathlib.Path, folder: str, people: int, objects: int) -> Experiment:
    """With the MLP reasoner, whose size is the nearest to the released network's streams."""
    vocabulary, rng = hico.vocabulary(), np.random.default_rng(0)
    real = read_annotations(data / "hico_det/hake/hico-det-instance-level.tar.gz").pairs
    rows = np.flatnonzero(real.has_states & (real.classes == 152))[:POSITIVES]
    left = np.arange(max(people, objects))[:, None] * 50.0 * np.array([1, 0, 1, 0])
    humans, things = (
        np.add(left[:people], (5, 20, 65, 300)),
        np.add(left[:objects], (10, 250, 70, 400)),
    )
    number = np.arange(POSITIVES)
    pairs = Pairs(*(field[rows] for field in real))._replace(
        human_boxes=humans[number % people], object_boxes=things[number % objects]
    )
    labelled = [("person", box) for box in humans]
    labelled += [(vocabulary.class_names[152][1], box) for box in things]

    def detections(record: Record) -> list[dict[str, Any]]:
        boxes = [
            (name, [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]) for name, box in labelled
        ]
        return [
            {"image_id": record.name, "category_id": n, "bbox": b, "score": 0.9} for n, b in boxes
        ]

    def noise(size: tuple[int, int]) -> bytes:
        file = io.BytesIO()
        Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(file, "JPEG")
        return file.getvalue()

    known = np.zeros(0, int)
    records = [
        Record(f"{i}.jpg", (640, 480), pairs, known, NO_DETECTIONS, NO_POSES) for i in range(4)
    ]
    write_dataset(pathlib.Path(folder, "source"), records, detections, noise)
    rules = f"rules.table={data / 'paper_rules/rule_power(DEC).txt'}"
    return stand_in_experiment("paper", folder, "model.reasoner=mlp", rules)
