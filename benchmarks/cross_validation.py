"""Cross-validates a configuration on the photographs' training split. Reads no test label.

Each fold's predictions are pooled, and scored with the default fusion weights.
"""

import argparse
import tempfile
from typing import Any

import numpy as np
from etils import epath

from rbpasta_jax import run as job
from rbpasta_jax.configuration import load_config
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.captions import Matches
from rbpasta_jax.inference.scoring import ScoredPairs
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet.records import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default="fast")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="options of the config")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = [f"data.source={arguments.data / 'vcoco_photos'}", "train.validations=0"]
    settings += [f"data.validation_share={1 / arguments.folds}", *arguments.overrides]
    config = load_config(arguments.config, [f"--config.{item}" for item in settings])
    job.start(config)
    results: dict[str, list[float]] = {}
    for config.seed in range(arguments.seeds):
        folds: list[ScoredPairs] = []
        records: list[Record] = []
        captions: list[Matches] = []
        for config.data.validation_fold in range(arguments.folds):
            experiment = Experiment(config)
            with tempfile.TemporaryDirectory() as folder:
                network, _ = experiment.train(epath.Path(folder))
            images = experiment.selection.validation.tolist()
            folds.append(experiment.score(network, experiment.train_split, images))
            folds[-1].candidates.images[:] += len(records)
            captions += experiment.caption_matches(experiment.train_split, images)
            records += map(experiment.train_split.record, images)
        scored = ScoredPairs.concatenate(folds)
        triplets = fusion.list_triplets(scored, experiment.vocabulary, captions)
        truth = Truth.from_records(records, experiment.vocabulary)
        fused = fusion.default_weights(triplets)
        weights = fusion.pieces(triplets) | {"fused": fused}
        weights |= {f"fused_without_{name}": fused | {name: 0} for name in fused}
        predictions = {name: triplets.fuse(piece) for name, piece in weights.items()}
        # The shares depend on the captions, so a weight of zero would not remove them.
        plain = fusion.list_triplets(scored, experiment.vocabulary)
        predictions[f"fused_without_{fusion.CAPTION}"] = plain.fuse(fused)
        for name, piece in predictions.items():
            results.setdefault(name, []).append(evaluate(piece, truth)["default"]["full"])
    return {"mean": {name: np.mean(values) for name, values in results.items()}, "by_seed": results}
