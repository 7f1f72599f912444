"""The `fast` recipe from its cache: one epoch of real HICO-DET annotations, 600 classes.

Pixels are stand-ins and detections are simulated. The backbone fills the cache on a tiny canvas,
which changes no shape in it. Every image is read from disk, since none is seen twice.
"""

import argparse
import pathlib
import tempfile
from typing import Any

import numpy as np

from benchmarks.stand_in import simulated_detections, stand_in_image, write_dataset
from benchmarks.timing import stand_in_config, time_training
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet.annotations import read_annotations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--distractors", type=int, default=3, help="false detections in each image")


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
        options = ("backbone.canvas=(28,28)", "fusion.caption_model=")  # training uses no caption
        experiment = Experiment(stand_in_config("fast", folder, *options))
        batches = experiment.batches()
        result = time_training(experiment, batches, batches.steps_per_epoch - 2)
        cache = sum(path.stat().st_size for path in pathlib.Path(folder).glob("*/features-*/*"))
    per_image = result["seconds_per_step"] * batches.steps_per_epoch / batches.images_per_epoch
    return {
        "seconds_per_image": per_image,
        "images_per_second": 1 / per_image,
        "pairs_per_image": experiment.train_split.capacities[:, 2].mean(),
        "cache_bytes_per_image": cache / len(records),
        **result,
    }
