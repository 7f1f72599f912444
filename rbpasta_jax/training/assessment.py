"""After training: fit the fusion on validation, then score the test split."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from rbpasta_jax.evaluation.mean_ap import evaluate, match
from rbpasta_jax.evaluation.part_states import PersonStates, evaluate_part_states
from rbpasta_jax.evaluation.predictions import Predictions, read_predictions
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.scoring import ScoredPairs
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet.errors import InputError

_SETTINGS = ("default", "known_object")


class Assessment(NamedTuple):
    metrics: dict[str, Any]
    own_fusion: dict[str, float]  # without any external predictions, for use on new photographs
    predictions: Predictions
    attention: np.ndarray  # of each scored pair
    pairs: np.ndarray  # of each prediction


def read_external(experiment: Experiment) -> tuple[Predictions, Predictions] | None:
    """Another model's predictions for the validation and test images, if there are any."""
    path = experiment.config.fusion.external
    if not path:
        return None
    test, train = experiment.test_split.names, experiment.train_split.names
    # Test names come last, so that they win where both splits use one name.
    external = read_predictions(path, (*train, *test), experiment.vocabulary)
    if (external.scores < 0).any():
        raise InputError(f"{path} has negative scores. Fusion needs probabilities, not logits.")

    def on(images: np.ndarray) -> Predictions:
        kept = Predictions(*(field[np.isin(external.images, images)] for field in external))
        return kept._replace(images=np.searchsorted(images, kept.images))

    return on(experiment.selection.validation), on(len(train) + np.arange(len(test)))


def assess(
    experiment: Experiment, network: Network, external: tuple[Predictions, Predictions] | None
) -> Assessment:
    test, vocabulary = experiment.test_split, experiment.vocabulary
    if not len(test):
        raise InputError("the test split has no image. Add one to evaluate on.")
    scored = experiment.score(network, test, range(len(test)))
    captions = experiment.caption_matches(test, range(len(test)))
    triplets = fusion.list_triplets(scored, vocabulary, captions)
    own_weights = weights = fusion.default_weights(triplets)
    if external:
        triplets = fusion.with_external(triplets, external[1])
        weights = fusion.default_weights(triplets)

    held_out: dict[str, Any] = {"validation": None, "part_states": None}
    if images := experiment.selection.validation.tolist():
        validated = experiment.score(network, experiment.train_split, images, states=True)
        captions = experiment.caption_matches(experiment.train_split, images)
        checked = fusion.list_triplets(validated, vocabulary, captions)
        own_weights = _fit(experiment, checked)
        if not external:
            weights = own_weights
        elif len(external[0].scores):
            weights = _fit(experiment, fusion.with_external(checked, external[0]))
        truth = experiment.validation_truth
        held_out["validation"] = _headline(evaluate(checked.fuse(own_weights), truth))
        if experiment.train_split.has_states:
            records = map(experiment.train_split.record, images)
            people = _person_states(validated)
            held_out["part_states"] = evaluate_part_states(people, records, vocabulary)

    def measure(predictions: Predictions) -> dict[str, Any]:
        return evaluate(predictions, test.truth, unseen=experiment.unseen or None)

    predictions = triplets.fuse(weights)
    pieces = fusion.pieces(triplets)
    metrics = measure(predictions) | held_out
    metrics |= {
        "pieces": {
            name: _headline(measure(triplets.fuse(piece))) for name, piece in pieces.items()
        },
        "fusion": weights,
        "sources": {**test.sources, "rules": experiment.config.rules.table},
        "cut_by_caps": dict(zip(("people", "objects"), test.cut.tolist(), strict=True)),
    }
    return Assessment(
        metrics, own_weights, predictions, expit(scored.logits.attention), triplets.pairs
    )


def assess_without_rules(
    experiment: Experiment,
    network: Network,
    external: tuple[Predictions, Predictions] | None,
    weights: dict[str, float],
) -> dict[str, Any]:
    """The test metrics of the same network and fusion weights under a table of ones."""
    test = experiment.test_split
    ones = RuleGate(np.ones_like(experiment.gate.table), experiment.vocabulary, evidence=False)
    scored = experiment.score(network, test, range(len(test)), gate=ones)
    captions = experiment.caption_matches(test, range(len(test)))
    triplets = fusion.list_triplets(scored, experiment.vocabulary, captions)
    if external:
        triplets = fusion.with_external(triplets, external[1])
    return evaluate(triplets.fuse(weights), test.truth, unseen=experiment.unseen or None)


def _headline(metrics: dict[str, Any]) -> dict[str, Any]:
    return {setting: metrics[setting] for setting in _SETTINGS}


def _fit(experiment: Experiment, triplets: fusion.Triplets) -> dict[str, float]:
    weights = fusion.default_weights(triplets)
    # A few-shot run may not learn from the fully labelled validation images either.
    if not experiment.config.fusion.fit or experiment.config.data.pairs_per_verb:
        return weights
    hits = match(triplets.fuse(weights), experiment.validation_truth)
    return fusion.fit_weights(
        triplets, hits, ~np.isin(triplets.unscored.classes, experiment.unseen)
    )


def _person_states(scored: ScoredPairs) -> PersonStates:
    """A person is in a state as surely as in the likeliest of their interactions."""
    candidates, logits = scored
    pair_scores = expit(logits.interactiveness) * candidates.detector_scores.prod(1)
    keys = np.column_stack([candidates.images, candidates.boxes[:, 0]])
    people, owners = np.unique(keys, axis=0, return_inverse=True)
    scores = np.zeros((len(people), logits.states.shape[1]), np.float32)
    np.maximum.at(scores, owners, expit(logits.states) * pair_scores[:, None])
    return PersonStates(people[:, 0].astype(int), people[:, 1:], scores)
