"""`rbpasta fit`: fits the scorer's weights that the package ships."""

import argparse
import json

from rbpasta_jax.pretrained.cpu import tune_cpu
from tfds_hicodet import files
from tfds_hicodet.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", help="datasets; a test split of theirs is not used")
    parser.add_argument("--output", required=True, help="rbpasta_jax/prior/scorer.json")


def run(arguments: argparse.Namespace) -> None:
    tune_cpu()
    from rbpasta_jax.data.folders import cache_dir, keep_compiled  # JAX loads after the parser
    from rbpasta_jax.scoring.pipeline import Pipeline
    from rbpasta_jax.scoring.untrained import built_in_model
    from rbpasta_jax.training.scorer_fit import fit_scorer, samples_of
    from rbpasta_jax.training.splits import Split
    from tfds_hicodet.prepare import prepare

    keep_compiled()
    splits = [
        (dataset.vocabulary, Split(dataset, "train", *["test"] * dataset.is_held_out))
        for dataset in map(prepare, arguments.sources)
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
            samples += samples_of(Pipeline(model, cache_dir()), split)
        fitted[name] = fit_scorer(samples)
    files.write_atomically(arguments.output, json.dumps(fitted, indent=1).encode() + b"\n")
    print(f"Wrote {arguments.output}")
