"""`rbpasta fit`: fits the scorer's weights that the package ships."""

import argparse
import dataclasses
import json
import pathlib
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence

from rbpasta_jax.pretrained.cpu import tune_cpu
from tfds_hicodet import files
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare
from tfds_hicodet.sources import SPLITS, existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", help="datasets; a test split of theirs is not used")
    parser.add_argument("--output", required=True, help="rbpasta_jax/prior/scorer.json")


def run(arguments: argparse.Namespace) -> None:
    tune_cpu()
    with tempfile.TemporaryDirectory() as scratch:
        datasets = [
            _prepared(existing(source), pathlib.Path(scratch, str(number)))
            for number, source in enumerate(arguments.sources)
        ]
        fitted = _fit(datasets)
    files.write_atomically(arguments.output, json.dumps(fitted, indent=1).encode() + b"\n")
    print(f"Wrote {arguments.output}")


def _prepared(source: pathlib.Path, scratch: pathlib.Path) -> Dataset:
    """The builder needs two splits, so a training split that has no other stands for both."""
    train, test = (files.split_file(source, "instances", split) for split in SPLITS)
    if test or not train:
        return prepare(source)
    (folder := scratch / source.name).mkdir(parents=True)
    for split in SPLITS:
        shutil.copyfile(train, folder / train.name.replace("train", split))
    images = source / "images/train"
    return prepare(folder, scratch, images=images if images.is_dir() else images.parent)


def _fit(datasets: Sequence[Dataset]) -> dict[str, dict[str, float]]:
    from rbpasta_jax.data.folders import cache_dir, keep_compiled  # JAX loads after the parser
    from rbpasta_jax.scoring.pipeline import Pipeline
    from rbpasta_jax.scoring.untrained import built_in_model
    from rbpasta_jax.training.scorer_fit import fit_scorer, samples_of
    from rbpasta_jax.training.splits import Split

    keep_compiled()
    splits = [
        (dataset.vocabulary, Split(dataset, "train", *["test"] * dataset.is_held_out))
        for dataset in datasets
    ]
    if not (boxed := [own for own in splits if not own[1].unboxed_classes]):
        raise InputError("no dataset has boxes on all its labels. Add one that has.")
    fitted = {}
    for name, own, options in (
        ("with_views", splits, {}),
        ("boxes_alone", boxed, {"fusion.caption_model": ""}),
    ):
        samples = []
        for vocabulary, split in own:
            model = built_in_model(vocabulary, options=options)
            # Today's weights only decide where OWL-ViT runs, and a new term has none yet.
            model = dataclasses.replace(model, scorer=defaultdict(float, model.scorer or {}))
            samples += samples_of(Pipeline(model, cache_dir()), split)
        fitted[name] = fit_scorer(samples)
    return fitted
