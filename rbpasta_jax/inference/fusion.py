"""Late fusion: a triplet's score is a product of probabilities, each raised to a weight."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int
from scipy.special import expit, log_expit

from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference.scoring import ScoredPairs
from rbpasta_jax.models.pastanet import PART_STREAM
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import Vocabulary

DETECTOR = ("person_score", "object_score")
INTERACTIVENESS, EVIDENCE, SHARE = "interactiveness", "evidence", "share"
VERB_SHARE, CAPTION, EXTERNAL = "verb_share", "caption", "external"
DEFAULT_WEIGHTS = {
    INTERACTIVENESS: 0.25,
    EVIDENCE: 1.0,
    SHARE: 1.0,
    VERB_SHARE: 1.0,
    CAPTION: 1.0,
    "person_score": 2.8,
    "object_score": 2.8,
}
_PULL_TO_DEFAULTS = 50.0  # a few dozen validation hits should not outweigh the defaults
PARTS_WEIGHT = 0.5
_LEAST_PROBABILITY = 1e-6
_TAIL = -60.0  # a log-score
_SAME_PAIR_IOU = 0.7


class Triplets(NamedTuple):
    """One row for each pair and each class of its object."""

    unscored: Predictions
    pairs: Int[np.ndarray, " rows"]  # into the scored pairs
    log_probabilities: dict[str, Float[np.ndarray, " rows"]]
    typical_caption: float = 1.0  # the probability that a right caption can expect

    def fuse(self, weights: Mapping[str, float]) -> Predictions:
        # Many captions share one unit of probability. Raising every score's odds to make up for
        # that changes no ranking, and keeps a good triplet's score near 1 in any vocabulary.
        product, gain = self.product(weights), self.typical_caption ** -weights.get(CAPTION, 0)
        return self.unscored._replace(scores=gain * product / (1 + (gain - 1) * product))

    def product(self, weights: Mapping[str, float]) -> Float[np.ndarray, " rows"]:
        total = np.zeros(len(self.pairs), np.float32)
        for name in sorted(weights):
            total += np.float32(weights[name]) * self.log_probabilities[name]
        # The far tail is squeezed, in order, or float32 would round it to a tie at zero.
        beyond = np.maximum(_TAIL - total, 0)
        return np.exp(np.maximum(total, _TAIL) - 3 * np.log1p(beyond / 3))


def list_triplets(
    scored: ScoredPairs,
    vocabulary: Vocabulary,
    captions: Sequence[Float[np.ndarray, "things slots"]] = (),
) -> Triplets:
    """`captions` has each image's matches, if there is a caption model."""
    candidates, logits = scored
    classes = slot_classes(vocabulary)[candidates.objects]
    pairs, slot = np.nonzero(classes != EMPTY)
    columns = {name: log_expit(stream[pairs, slot]) for name, stream in logits.streams.items()}
    columns[EVIDENCE] = logits.evidence[pairs, slot]
    columns[INTERACTIVENESS] = log_expit(logits.interactiveness)[pairs]
    columns |= zip(DETECTOR, _log(candidates.detector_scores)[pairs].T, strict=True)
    columns[CAPTION] = np.zeros(len(pairs), np.float32)
    if captions:
        starts = np.cumsum([0, *map(len, captions)])
        things = starts[candidates.images] + candidates.members[:, 1]
        columns[CAPTION] = np.concatenate(captions)[things[pairs], slot]
    unscored = Predictions(
        images=candidates.images[pairs],
        classes=classes[pairs, slot],
        scores=np.zeros(len(pairs), np.float32),
        human_boxes=candidates.boxes[pairs, 0],
        object_boxes=candidates.boxes[pairs, 1],
    )
    triplets = Triplets(
        unscored, pairs, columns, len(vocabulary.classes) ** -0.5 if captions else 1
    )
    verbs = np.array(vocabulary.classes)[unscored.classes, 0]
    shares = _log_shares(triplets, verbs, candidates.members[pairs])
    return triplets._replace(log_probabilities=columns | shares)


def _log_shares(
    triplets: Triplets, verbs: Int[np.ndarray, " rows"], members: Int[np.ndarray, "rows 2"]
) -> dict[str, Float[np.ndarray, " rows"]]:
    """Each triplet's share of the total score of those that compete with it."""
    (person, thing), listed = members.T, triplets.unscored

    def scores_without(*factors: str) -> Float[np.ndarray, " rows"]:
        weights = {n: w for n, w in default_weights(triplets).items() if n not in factors}
        return triplets.product(weights).astype(np.float64)

    def total(scores: np.ndarray, *alike: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        keys = (listed.images, *alike)
        flat = np.ravel_multi_index(keys, [key.max(initial=0) + 1 for key in keys])
        _, groups = np.unique(flat, return_inverse=True)
        return np.bincount(groups, scores)[groups]

    scores = scores_without(SHARE, VERB_SHARE)
    rivals = total(scores, listed.classes, person) + total(scores, listed.classes, thing) - scores
    # A verb spans several classes, and one class's rule must not reach another's score.
    unruled = scores_without(SHARE, VERB_SHARE, PART_STREAM, EVIDENCE)
    shares = {SHARE: scores / rivals, VERB_SHARE: unruled / total(unruled, verbs, person)}
    return {name: np.log(share).astype(np.float32) for name, share in shares.items()}


def with_external(triplets: Triplets, external: Predictions) -> Triplets:
    """Replaces the instance streams by the other model's best score for the same triplet."""
    own = triplets.unscored
    classes = 1 + max(own.classes.max(initial=0), external.classes.max(initial=0))
    own_keys, keys = (p.images.astype(np.int64) * classes + p.classes for p in (own, external))
    order = np.argsort(keys)
    position, end = (np.searchsorted(keys[order], own_keys, side) for side in ("left", "right"))
    best = np.zeros(len(own_keys), np.float32)
    rows = np.flatnonzero(position < end)
    while rows.size:
        theirs = order[position[rows]]
        overlap = np.minimum(
            iou(own.human_boxes[rows], external.human_boxes[theirs]),
            iou(own.object_boxes[rows], external.object_boxes[theirs]),
        )
        best[rows] = np.maximum(best[rows], external.scores[theirs] * (overlap >= _SAME_PAIR_IOU))
        position[rows] += 1
        rows = rows[position[rows] < end[rows]]
    kept = {name: triplets.log_probabilities[name] for name in (PART_STREAM, *DEFAULT_WEIGHTS)}
    return triplets._replace(log_probabilities=kept | {EXTERNAL: _log(best)})


def default_weights(triplets: Triplets) -> dict[str, float]:
    """The part stream has half of the say, and the instance streams share the other half."""
    instance = _instance_streams(triplets)
    return {
        PART_STREAM: PARTS_WEIGHT,
        **{name: (1 - PARTS_WEIGHT) / len(instance) for name in instance},
        **DEFAULT_WEIGHTS,
    }


def fit_weights(
    triplets: Triplets, hits: Bool[np.ndarray, " rows"], counted: Bool[np.ndarray, " rows"]
) -> dict[str, float]:
    """Logistic regression of hits on the fused log-score, whose scale and offset are free."""
    defaults, hits = default_weights(triplets), hits[counted]
    if hits.all() or not hits.any():
        return defaults
    start = np.array(list(defaults.values()))
    columns = np.stack(
        [triplets.log_probabilities[name][counted] for name in defaults], 1, dtype="f8"
    )

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, scale, offset = parameters[:-2], *parameters[-2:]
        fused, moved = columns @ weights, weights - start
        logits = scale * fused + offset
        errors = expit(logits) - hits
        loss = -log_expit(np.where(hits, logits, -logits)).sum() + _PULL_TO_DEFAULTS * moved @ moved
        slopes = scale * errors @ columns + 2 * _PULL_TO_DEFAULTS * moved
        return loss, np.append(slopes, [errors @ fused, errors.sum()])

    bounds = [(0, None)] * len(start) + [(0.1, 10), (None, None)]
    fitted = scipy.optimize.minimize(objective, [*start, 1, 0], jac=True, bounds=bounds).x
    return dict(zip(defaults, fitted[:-2].round(3).tolist(), strict=True))


def pieces(triplets: Triplets) -> dict[str, dict[str, float]]:
    """Weights that score with one piece of the system beside the detector."""
    detector, instance = (
        {name: DEFAULT_WEIGHTS[name] for name in DETECTOR},
        _instance_streams(triplets),
    )
    weights = {
        "detector": detector,
        "instance": detector | {name: 1 / len(instance) for name in instance},
        "parts": detector | {PART_STREAM: 1.0, EVIDENCE: DEFAULT_WEIGHTS[EVIDENCE]},
    }
    if triplets.log_probabilities[CAPTION].any():
        weights["captions"] = detector | {CAPTION: DEFAULT_WEIGHTS[CAPTION]}
    return weights


def _instance_streams(triplets: Triplets) -> list[str]:
    return sorted(set(triplets.log_probabilities) - {PART_STREAM, *DEFAULT_WEIGHTS})


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
