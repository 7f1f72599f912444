"""A training step of the paper's network: one 480x640 image, 75 pairs over 8 people."""

import argparse
import tempfile
from typing import Any

from benchmarks.paper_network import paper_experiment
from benchmarks.timing import time_training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=20)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        experiment = paper_experiment(arguments.data, folder, people=8, objects=9)
        batches = experiment.batches()
        result = time_training(experiment, batches, arguments.steps)
        pairs = experiment.settings.train.row_pairs
    return {"seconds_per_image": result["seconds_per_step"], "pairs": pairs, **result}
