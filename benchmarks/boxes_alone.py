"""What rules add on HICO-DET from boxes alone. It compares with no published figure.

An `rbpasta study` of `fast` on the real training and test annotations, whose boxes are given as
detections. There are no pixels, so no backbone, captions, poses or text vectors. The 20 verbs of
`unseen_verbs` are withheld from training and from the layout prior.
"""

import argparse
import pathlib
from typing import Any

import numpy as np

from benchmarks.stand_in import stand_in_image, write_dataset
from rbpasta_jax import run as job
from rbpasta_jax import study
from rbpasta_jax.configuration import load_config
from rbpasta_jax.data.zero_shot import unseen_classes
from rbpasta_jax.evaluation.bootstrap import compare
from rbpasta_jax.evaluation.predictions import read_predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.labels import labelled_boxes
from tfds_hicodet import hico
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.records import Record

_OURS, _SHUFFLED = "body_parts", "body_parts:shuffled"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", type=pathlib.Path, required=True, help="for data and runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=float, default=1)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    real, folder = arguments.data / "hico_det", arguments.folder.resolve()
    test = read_annotations(real / "instances_test2015.json.gz")
    if not (folder / "source/detections_test.json").exists():
        train = read_annotations(real / "hake/hico-det-instance-level.tar.gz", split="train")
        write_dataset(
            folder / "source", train.records, _as_detections, stand_in_image, test.records
        )
    options = [f"data.source={folder}/source", f"data.dir={folder}", "data.unseen=unseen_verbs"]
    options += ["backbone.name=", "fusion.caption_model=", "detector.pose="]
    options += ["data.validation_share=0", f"train.epochs={arguments.epochs}"]
    config = load_config("fast", [f"--config.{option}" for option in options])
    job.start(config)
    authors = [
        str(arguments.data / f"paper_rules/rule_power({kind}).txt") for kind in ("DEC", "BOOL")
    ]
    arms = study.rule_arms(Settings.of(config), [_OURS, _SHUFFLED, *authors])
    (cut,) = study.run_study(arms, folder / "study", arguments.seeds)["cuts"]

    truth, results = Truth.from_annotations(test), {arm["rules"]: arm for arm in cut["arms"]}
    ours, shuffled = (
        [
            read_predictions(
                folder / "study" / own / "predictions.csv", test.names, test.vocabulary
            )
            for own in results[name]["runs"]
        ]
        for name in (_OURS, _SHUFFLED)
    )
    subsets = {
        "rare": test.vocabulary.rare,
        "unseen": unseen_classes("unseen_verbs", test.vocabulary),
    }
    return {
        "data": "HICO-DET from boxes alone",
        "default_map": {pathlib.Path(name).name: arm["default"] for name, arm in results.items()},
        "ours_against_shuffled": {
            n: compare(truth, ours, shuffled, own) for n, own in subsets.items()
        },
    }


def _as_detections(record: Record) -> list[dict[str, Any]]:
    boxes, objects, _ = labelled_boxes(record.pairs, hico.vocabulary())
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return [
        {
            "image_id": record.name,
            "category_id": hico.vocabulary().objects[thing],
            "bbox": box,
            "score": 1,
        }
        for box, thing in zip(sized, objects, strict=True)
    ]
