"""The paper's network from a 480x640 JPEG to fused scores: 3 people with 7 pairs each."""

import argparse
import statistics
import tempfile
from typing import Any

from benchmarks.paper_network import paper_experiment
from benchmarks.timing import seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=9)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        experiment = paper_experiment(arguments.data, folder, people=3, objects=5)
        pipeline = experiment.untrained.changed(heads=experiment.network().heads)

        def score() -> Any:
            photographs = [experiment.test_split.photograph(0)]
            triplets = pipeline.triplets(photographs, dict(enumerate(pipeline.scenes(photographs))))
            assert triplets
            return pipeline.model.predictions(triplets.scores())

        first = seconds(score)
        median = statistics.median(seconds(score) for _ in range(arguments.repeats))
        pairs = len(pipeline.scenes([experiment.test_split.photograph(0)])[0].pairs)
    return {"seconds_per_image": median, "compile_seconds": first - median, "pairs": pairs}
