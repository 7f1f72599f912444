"""Late fusion: a triplet's log-score is a weighted sum of its factors' log-scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit

from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.models.instance import STREAM_INPUTS
from tfds_hicodet.boxes import iou
from tfds_hicodet.errors import InputError

Columns = Mapping[str, Float[np.ndarray, " rows"]]  # each factor's log-scores
Weights = Mapping[str, float]
EXTERNAL = "external"
_PULL_TO_DEFAULTS = 50.0  # a few dozen validation hits should not outweigh the defaults
_LEAST_PROBABILITY = 1e-6
_TAIL, _TOP = -60.0, -4.0
_SAME_PAIR_IOU = 0.7


class Scores(NamedTuple):
    """What is kept of triplets once their factors are known."""

    unscored: Predictions
    columns: dict[str, Float[np.ndarray, " rows"]]
    defaults: dict[str, float]  # the columns' default weights
    attention: Float[np.ndarray, "rows parts"]


class Calibration(NamedTuple):
    """From log-scores to probabilities. It changes no ranking."""

    slope: float
    offset: float
    threshold: float  # the one to suggest

    def probabilities(self, total: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        logits = np.float32(self.slope) * total + np.float32(self.offset)
        # Float32 is far coarser near 1 than near 0, so the top is squeezed sooner.
        return expit(squeezed(-squeezed(-logits, _TOP)))


def log_total(columns: Columns, weights: Weights) -> Float[np.ndarray, " rows"]:
    total = np.zeros_like(next(iter(columns.values())))
    for name in sorted(weights):
        if not np.isfinite(term := np.float32(weights[name]) * columns[name]).all():
            raise InputError(f"the factor {name!r} gave a score that is not finite. Check it.")
        total += term
    return total


def squeezed(logs: Float[np.ndarray, " rows"], tail: float = _TAIL) -> Float[np.ndarray, " rows"]:
    """The far tail stays in order, where float32 would round its exponential to a tie."""
    return np.maximum(logs, tail) - 3 * np.log1p(np.maximum(tail - logs, 0) / 3)


def with_all_columns(batches: Sequence[Scores]) -> list[Scores]:
    """A batch that the heads did not score has only the scorer's column."""
    weights = {name: weight for own in batches for name, weight in own.defaults.items()}
    return [
        own._replace(
            columns=dict.fromkeys(weights, np.zeros(len(own.attention), np.float32)) | own.columns,
            defaults=weights,
        )
        for own in batches
    ]


def with_external(scores: Scores, external: Predictions) -> Scores:
    """Replaces the instance streams by the other model's best score for the same triplet."""
    own = scores.unscored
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
    kept = {name: column for name, column in scores.columns.items() if name not in STREAM_INPUTS}
    defaults = {name: scores.defaults[name] for name in kept} | {EXTERNAL: 0.5}
    return scores._replace(columns=kept | {EXTERNAL: safe_log(best)}, defaults=defaults)


def fit_weights(
    defaults: Weights, named: Columns, hits: Bool[np.ndarray, " rows"]
) -> dict[str, float]:
    """Logistic regression of hits on the fused log-score, whose scale and offset are free."""
    import scipy.optimize  # slow to import, and predicting does not need it

    if hits.all() or not hits.any():
        return dict(defaults)
    start = np.array(list(defaults.values()))
    columns = np.stack([named[name] for name in defaults], 1, dtype="f8")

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


def pieces(defaults: Weights) -> dict[str, dict[str, float]]:
    """Weights that score with one stream beside the detector. None where there is a scorer."""

    def own(*names: str, scale: float = 1) -> dict[str, float]:
        return {name: scale * defaults[name] for name in names if name in defaults}

    if not (detector := own("person_score", "object_score")):
        return {}
    added = {
        "instance": own(*STREAM_INPUTS, EXTERNAL, scale=2),
        "parts": own("parts", scale=2) | own("evidence"),
        "captions": own("caption"),
    }
    return {"detector": detector} | {name: detector | some for name, some in added.items() if some}


def safe_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
