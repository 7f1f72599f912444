"""Cross-validates `fast` on the training photographs of the real sets. Reads no test label.

Each factor is left out in turn, and each of `--compare` is trained. A change is the pooled folds'
mAP minus that of the config as it is, with a 95% interval over seeds and photographs.
"""

import argparse
import collections
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from rbpasta_jax import run as job
from rbpasta_jax.configuration import load_config
from rbpasta_jax.evaluation.bootstrap import compare
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.inputs import Inputs
from tfds_hicodet.records import Record

_BASE = "as configured"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sets", nargs="+", default=["vcoco_photos", "instruments"])
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--compare", nargs="+", default=[], metavar="'KEY=VALUE ...'")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every run")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    job.start(load_config("fast"))
    return {name: _one_set(name, arguments) for name in arguments.sets}


def _one_set(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    shared = [f"data.source={arguments.data / name}", "train.validations=0", "detector.pose="]
    shared += [f"data.validation_share={1 / arguments.folds}", *arguments.overrides]
    inputs, by_seed = Inputs(), collections.defaultdict(list)
    for arm in [_BASE, *arguments.compare]:
        options = shared + ([] if arm == _BASE else arm.split())
        settings = Settings.of(load_config("fast", [f"--config.{item}" for item in options]))
        factors = settings.fusion.factors
        fusions: dict[str, Sequence[str]] = {arm: factors}
        if arm == _BASE:
            fusions |= {f"without {one}": [f for f in factors if f != one] for one in factors}
        for seed in range(arguments.seeds):
            truth, pooled = _pool(settings._replace(seed=seed), fusions, arguments.folds, inputs)
            for key, predictions in pooled.items():
                by_seed[key].append(predictions)
    return {
        key: {
            "map": np.mean([evaluate(own, truth)["default"]["full"] for own in runs]),
            "change": compare(truth, runs, by_seed[_BASE], range(len(truth.vocabulary.classes))),
        }
        for key, runs in by_seed.items()
    }


def _pool(
    settings: Settings, fusions: dict[str, Sequence[str]], folds: int, inputs: Inputs
) -> tuple[Truth, dict[str, Predictions]]:
    records: list[Record] = []
    batches = collections.defaultdict(list)
    for fold in range(folds):
        experiment = Experiment(settings.changed({"data.validation_fold": fold}), inputs)
        with tempfile.TemporaryDirectory() as folder:
            pipeline, _ = experiment.train(epath.Path(folder))
        for chunk in experiment.train_split.chunks(experiment.labels.validation, "scoring"):
            photographs = list(chunk.values())
            scenes = dict(enumerate(pipeline.scenes(photographs), len(records)))
            records += [experiment.train_split.records[image] for image in chunk]
            triplets = pipeline.triplets(photographs, scenes)
            for key, factors in fusions.items() if triplets else ():
                assert triplets
                batches[key].append(
                    pipeline.model.predictions(triplets.with_factors(factors).scores())
                )
    truth = Truth.from_records(records, pipeline.model.vocabulary)
    return truth, {key: Predictions.concatenate(own) for key, own in batches.items()}
