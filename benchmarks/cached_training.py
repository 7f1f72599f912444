"""The `fast` recipe from its cache: a whole training on real HICO-DET annotations, 600 classes.

Pixels are stand-ins and detections are simulated. The backbone fills the cache on a tiny canvas,
which changes no shape in it. The time includes reading the cache into the table, but not compiling.
"""

import argparse
import pathlib
import tempfile
import time
from typing import Any

import jax
import numpy as np

from benchmarks.stand_in import simulated_detections, stand_in_image, write_dataset
from benchmarks.timing import stand_in_experiment, time_training
from rbpasta_jax import cluster
from tfds_hicodet.annotations import read_annotations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--distractors", type=int, default=3, help="false detections in each image")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    real = read_annotations(arguments.data / "hico_det/hake/hico-det-instance-level.tar.gz").records
    records = [real[i] for i in rng.permutation(len(real))[: arguments.images]]
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(
            pathlib.Path(folder, "source"),
            records,
            lambda record: simulated_detections(record, rng, arguments.distractors),
            stand_in_image,
        )
        options: tuple[str, ...] = (
            "backbone.canvas=(28,28)",
            "fusion.caption_model=",
        )  # there are no pixels
        options += tuple(arguments.overrides)
        stand_in_experiment("fast", folder, *options).batches()  # fills the cache
        experiment, started = stand_in_experiment("fast", folder, *options), time.perf_counter()
        batches = experiment.batches()
        feed = next(batches.feeds([range(1)], cluster.make_mesh(1)))
        reading, epochs = time.perf_counter() - started, experiment.settings.train.epochs
        result = time_training(experiment, batches, round(epochs * batches.steps_per_epoch))
    stepping, seen = result["seconds_per_step"] * result["steps"], epochs * batches.images_per_epoch
    return {
        "seconds_per_image": (reading + stepping) / seen,
        "images_per_second": seen / (reading + stepping),
        "images_per_second_once_read": seen / stepping,
        "reading_seconds_per_image": reading / batches.images_per_epoch,
        "pairs_per_image": int(feed.rows.layout.links.valid.sum()) / batches.images_per_epoch,
        "table_bytes_per_image": sum(x.nbytes for x in jax.tree.leaves(feed.rows)) / len(records),
        **result,
    }
