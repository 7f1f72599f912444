"""Times the evaluator on synthetic predictions for the real HICO-DET test annotations."""

import argparse
import pathlib
import statistics
import tempfile
import timeit
from typing import Any

import numpy as np

from benchmarks.commands import time_command
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.predictions import Predictions, read_predictions, write_csv
from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet.annotations import read_annotations

ROWS = 390_114
NEAR_SHARE = 0.25  # of the rows are near an annotated pair; the others have any class


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--predictions", help=f"a file to score (default: {ROWS:,} synthetic rows)")
    parser.add_argument("--repeats", type=int, default=3)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    annotations = arguments.data / "hico_det" / "instances_test2015.json.gz"
    labels = arguments.data / "hico_det" / "anno.mat"
    truth = Truth.from_annotations(read_annotations(annotations, image_labels=labels))
    if arguments.predictions:
        predictions = read_predictions(arguments.predictions, truth.image_names, truth.vocabulary)
    else:
        predictions = synthetic_predictions(truth)

    def measure(predictions: Predictions) -> dict[str, Any]:
        times = timeit.repeat(
            lambda: evaluate(predictions, truth), number=1, repeat=arguments.repeats
        )
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "predictions.csv")
            write_csv(path, predictions, truth.image_names, truth.vocabulary)
            options: list[Any] = [
                path,
                "--annotations",
                annotations,
                "--output",
                path.with_suffix(".json"),
            ]
            runs = [
                time_command("evaluate", *options, "--image-labels", labels)
                for _ in range(arguments.repeats)
            ]
        return {
            "rows": len(predictions.scores),
            "seconds": statistics.median(times),
            "command_seconds": statistics.median(own["seconds"] for own in runs),
            "command_memory_mb": max(own["memory_mb"] for own in runs),
        }

    result = measure(predictions)
    tenfold = Predictions.concatenate(
        predictions._replace(scores=predictions.scores * (1 - copy / 16)) for copy in range(10)
    )
    return result | {"ten_times": measure(tenfold)}


def synthetic_predictions(truth: Truth) -> Predictions:
    random = np.random.default_rng(0)
    pairs = random.integers(len(truth.classes), size=ROWS)
    near = random.random(ROWS) < NEAR_SHARE
    images = np.where(near, truth.images[pairs], random.integers(len(truth.image_names), size=ROWS))

    def jittered(boxes: np.ndarray) -> np.ndarray:
        sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        return np.round(4 * (boxes + sizes * random.uniform(-0.2, 0.2, boxes.shape))) / 4

    order = np.argsort(images, kind="stable")
    columns = (
        images,
        np.where(
            near, truth.classes[pairs], random.integers(len(truth.vocabulary.classes), size=ROWS)
        ),
        (random.random(ROWS) ** np.where(near, 1, 6)).round(3),
        jittered(truth.human_boxes[pairs]),
        jittered(truth.object_boxes[pairs]),
    )
    return Predictions(*(column[order] for column in columns))
