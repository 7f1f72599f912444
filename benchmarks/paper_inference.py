"""The paper's network from a 480x640 JPEG to fused scores: 3 people with 7 pairs each."""

import argparse
import statistics
import tempfile
from typing import Any

from benchmarks.paper_network import paper_experiment
from benchmarks.timing import seconds
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.features import FeatureExtractor
from rbpasta_jax.inference.scoring import Scorer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=9)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        experiment = paper_experiment(arguments.data, folder, people=3, objects=5)
        split, config, gate = experiment.test_split, experiment.config, experiment.gate
        features = split.live_features(FeatureExtractor(experiment.encoder, config))
        scorer = Scorer(experiment.new_network().heads, gate, config)

        def score() -> Any:
            triplets = fusion.list_triplets(
                scorer([0], [split.scene(0)], features([0])), experiment.vocabulary
            )
            return triplets.fuse(fusion.default_weights(triplets))

        first = seconds(score)
        median = statistics.median(seconds(score) for _ in range(arguments.repeats))
        pairs = len(split.scene(0).pairs)
    return {"seconds_per_image": median, "compile_seconds": first - median, "pairs": pairs}
