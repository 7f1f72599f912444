"""What rules add for verbs without an example, on HICO-DET's annotations. There are no pixels.

The labelled boxes of the test split are given as detections. Each draw withholds its share of the
verbs from the layout prior, which is trained anew. The built-in model then scores their classes.
Every arm gets the shipped text vectors. Intervals resample the verbs.
"""

import argparse
import dataclasses
from typing import Any

import numpy as np

from rbpasta_jax.configs.default import SIGLIP
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.models.gate import shuffle_rows
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.prior import shipped
from rbpasta_jax.prior.neighbours import verb_mixtures
from rbpasta_jax.rules.table import load_table
from rbpasta_jax.scoring import scorer
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.untrained import built_in_model, informed_model
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.training.labels import labelled_boxes
from rbpasta_jax.training.layout_fit import train_layout_prior
from tfds_hicodet import hico
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.records import Pairs, Record
from tfds_hicodet.vocabulary import NO_INTERACTION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draws", type=int, default=4, help="together they cover every verb once")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    real, known, rng = arguments.data / "hico_det", hico.vocabulary(), np.random.default_rng(0)
    train = read_annotations(real / "hake/hico-det-instance-level.tar.gz", split="train").records
    test = read_annotations(real / "instances_test2015.json.gz")
    truth, verbs = Truth.from_annotations(test), known.class_table[:, 0]
    tables = {name: load_table(name, known) for name in ("none", "body_parts")}
    tables["shuffled"] = shuffle_rows(tables["body_parts"], 0)
    for name, kind in ("paper_decimal", "DEC"), ("paper_boolean", "BOOL"):
        tables[name] = load_table(arguments.data / f"paper_rules/rule_power({kind}).txt", known)
    pipeline = Pipeline(built_in_model(known, options={"fusion.caption_model": ""}))
    photographs = list(map(_without_pixels, test.records))
    scenes = dict(enumerate(pipeline.scenes(photographs)))
    acting = [index for index, verb in enumerate(known.verbs) if verb != NO_INTERACTION]
    precision = {name: np.full(len(verbs), np.nan) for name in tables}
    for withheld in np.array_split(rng.permutation(acting), arguments.draws):
        is_unseen = np.isin(verbs, withheld)
        model = _without_verbs(pipeline.model, train, is_unseen)
        triplets = pipeline.changed(tables=model.tables).judged(photographs, scenes)
        assert triplets
        for name, table in tables.items():
            ruled = dataclasses.replace(triplets, model=dataclasses.replace(model, rules=table))
            ruled = dataclasses.replace(ruled, judged=scorer.judge(ruled))
            scored = model.predictions(ruled.with_factors(["knowledge"]).scores())
            scored = Predictions(*(own[is_unseen[scored.classes]] for own in scored))
            found = np.array([own["ap_default"] for own in evaluate(scored, truth)["classes"]], "f")
            precision[name][is_unseen] = found[is_unseen]
    by_verb = {
        name: np.array([own[verbs == v].mean() for v in acting]) for name, own in precision.items()
    }
    draws = rng.integers(len(acting), size=(2000, len(acting)))

    def gain(name: str, over: str) -> list[float]:
        change = by_verb[name] - by_verb[over]
        return np.r_[change.mean(), np.quantile(change[draws].mean(1), [0.025, 0.975])].tolist()

    return {
        "mean_ap_of_a_verb": {name: own.mean() for name, own in by_verb.items()},
        "gain_and_interval": {name: gain(name, "none") for name in tables if name != "none"},
        "body_parts_over_shuffled": gain("body_parts", "shuffled"),
    }


def _without_pixels(record: Record) -> Photograph:
    boxes = labelled_boxes(record.pairs, hico.vocabulary())
    return Photograph(b"", record.size, detections=boxes)


def _without_verbs(model: Model, train: list[Record], is_unseen: np.ndarray) -> Model:
    def take(pairs: Pairs, rows: np.ndarray) -> Pairs:
        return Pairs(*(column[rows] for column in pairs))

    hidden = ((record.pairs, is_unseen[record.pairs.classes]) for record in train)
    layout = train_layout_prior((take(own, ~rows), take(own, rows)) for own, rows in hidden)
    vectors = shipped.phrase_vectors(weights_fingerprint(SIGLIP))
    model = informed_model(model.settings, model.vocabulary, model.rules, None, layout)
    mixtures = verb_mixtures(
        layout["seen"], model.vocabulary, lambda texts: np.stack([vectors[own] for own in texts])
    )
    return dataclasses.replace(model, tables={**model.tables, "verb_mixtures": mixtures})
