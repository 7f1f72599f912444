"""HICO-DET's mean average precision, in the Default and Known Object settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rbpasta_jax.evaluation.matching import rank
from rbpasta_jax.evaluation.precision import average_precision, mean_of_measured
from rbpasta_jax.evaluation.protocols import PROTOCOLS, Protocol
from tfds_hicodet.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jaxtyping import Bool

    from rbpasta_jax.evaluation.predictions import Predictions
    from rbpasta_jax.evaluation.truth import Truth

FORMAT_VERSION = 1
SETTINGS = ("default", "known_object")


def evaluate(
    predictions: Predictions,
    truth: Truth,
    *,
    protocol: str = "official",
    unseen: Iterable[int] | None = None,
) -> dict[str, Any]:
    """The content of metrics.json: percentages, and None where there is no test pair."""
    if protocol not in PROTOCOLS:
        raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    predictions.check(len(truth.image_names), len(truth.vocabulary.classes))
    classes = _class_results(predictions, truth, PROTOCOLS[protocol])

    everything = set(range(len(classes)))
    rare = set(truth.vocabulary.rare or ())
    subsets = {"full": everything, "rare": rare, "non_rare": everything - rare}
    if truth.vocabulary.rare is None:
        subsets["non_rare"] = set()
    if unseen is not None:
        hidden = set(map(int, unseen))
        subsets |= {"unseen": hidden, "seen": everything - hidden}
        for index, result in enumerate(classes):
            result["unseen"] = index in hidden

    def means(field: str) -> dict[str, float | None]:
        return {
            name: mean_of_measured(classes[index][field] for index in sorted(members))
            for name, members in subsets.items()
        }

    return {
        "format_version": FORMAT_VERSION,
        "protocol": protocol,
        **{setting: means(f"ap_{setting}") for setting in SETTINGS},
        "recall": means("recall"),
        "class_counts": {
            name: sum(classes[index]["test_pairs"] > 0 for index in members)
            for name, members in subsets.items()
        },
        "classes_without_test_pairs": sum(not result["test_pairs"] for result in classes),
        "images": len(truth.image_names),
        "test_pairs": len(truth.classes),
        "predictions": len(predictions.scores),
        "classes": classes,
    }


def match(predictions: Predictions, truth: Truth) -> Bool[np.ndarray, " rows"]:
    """Which rows are hits under the official protocol. A row that is not `counted` is none."""
    predictions.check(len(truth.image_names), len(truth.vocabulary.classes))
    ranking = rank(predictions, truth, PROTOCOLS["official"])
    hits = np.zeros(len(predictions.scores), bool)
    hits[ranking.rows] = ranking.hits
    return hits


def _class_results(
    predictions: Predictions, truth: Truth, protocol: Protocol
) -> list[dict[str, Any]]:
    vocabulary = truth.vocabulary
    objects = np.array([thing for _, thing in vocabulary.classes])
    known_objects = truth.known_objects
    if protocol.known_objects_from_pairs:
        known_objects = np.zeros_like(known_objects)
        known_objects[truth.images, objects[truth.classes]] = True
    ranking = rank(predictions, truth, protocol)
    known = known_objects[predictions.images, objects[predictions.classes]][ranking.rows]
    test_pairs = np.bincount(truth.classes, minlength=len(objects)).tolist()
    rare = set(vocabulary.rare or ())

    results = []
    for index, (verb, thing) in enumerate(vocabulary.class_names):
        span = slice(ranking.starts[index], ranking.starts[index + 1])
        hits, pairs, thresholds = ranking.hits[span], test_pairs[index], protocol.recall_thresholds
        results.append(
            {
                "verb": verb,
                "object": thing,
                "ap_default": average_precision(hits, pairs, thresholds) if pairs else None,
                "ap_known_object": (
                    average_precision(hits[known[span]], pairs, thresholds) if pairs else None
                ),
                "recall": 100 * int(np.count_nonzero(hits)) / pairs if pairs else None,
                "rare": None if vocabulary.rare is None else index in rare,
                "train_pairs": vocabulary.train_counts[index] if vocabulary.train_counts else None,
                "test_pairs": pairs,
            }
        )
    return results
