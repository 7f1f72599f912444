"""Labelled boxes correct OWL-ViT's scores: a linear term for each object, pulled towards zero."""

import numpy as np
import scipy.optimize
from jaxtyping import Float
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.data.targets import soft_match
from rbpasta_jax.stages.finder import Finder
from rbpasta_jax.training.labels import Labels, labelled_boxes
from rbpasta_jax.training.splits import Split
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import Vocabulary

_PULL = 400.0
_HALF_TRUSTED = 30  # labelled boxes; cross-validation found fewer to do harm
_LEAST_LOGIT = -5.3  # a box below it is never a candidate, so it teaches nothing
_MOST_IMAGES = 4000


def fit_correction(
    finder: Finder, split: Split, labels: Labels, vocabulary: Vocabulary
) -> Float[np.ndarray, "objects width+1"]:
    numbers = np.array([vocabulary.objects.index(name) for name in finder.open_objects])
    images, count = list(labels.pairs)[:_MOST_IMAGES], 0
    for chunk in split.chunks(cluster.own_share(images), "proposals"):
        finder.proposals(list(chunk.values()))
    cluster.wait_for_all("proposals")
    vectors, targets, counted = [], [], []
    for chunk in split.chunks(images, "proposals"):
        for image, (boxes, own) in zip(chunk, finder.proposals(list(chunk.values())), strict=True):
            shown, hidden = (
                labelled_boxes(p[image], vocabulary) for p in (labels.pairs, labels.withheld)
            )
            overlaps = iou(boxes[:, None], shown.boxes)[..., None] * (
                shown.objects[:, None] == numbers
            )
            vectors.append(own.astype(np.float32))
            targets.append(soft_match(overlaps.max(1, initial=0)))
            is_withheld = (
                iou(boxes[:, None], hidden.boxes[hidden.objects != vocabulary.person]) >= 0.5
            )
            counted.append(~is_withheld.any(1))
            count += np.isin(shown.objects, numbers).sum()
    kept = np.concatenate(counted)
    fitted = _fit(np.concatenate(vectors)[kept], np.concatenate(targets)[kept], finder.queries)
    correction = np.zeros((len(vocabulary.objects), fitted.shape[1]), np.float32)
    correction[numbers] = fitted * count / (count + _HALF_TRUSTED)
    return cluster.gather(correction)[0]  # the same on every host, whatever its rounding


def _fit(
    vectors: Float[np.ndarray, "boxes width"],
    targets: Float[np.ndarray, "boxes objects"],
    queries: Float[np.ndarray, "objects width"],
) -> Float[np.ndarray, "objects width+1"]:
    """Logistic regression whose scale and offset are free, and are then taken out again."""
    logits = vectors @ queries.T
    counted = logits > _LEAST_LOGIT
    if not (targets * counted).any():
        return np.zeros((len(queries), queries.shape[1] + 1))
    centre = vectors[counted.any(1)].mean(0)
    vectors = vectors - centre

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        change = parameters[2:].reshape(queries.shape).astype(np.float32)
        fitted = parameters[0] * logits + parameters[1] + vectors @ change.T
        errors = (counted * (expit(fitted) - targets)).astype(np.float32)
        loss = np.sum(np.logaddexp(0, fitted) - targets * fitted, where=counted)
        slopes = errors.T @ vectors + _PULL * change
        return loss + _PULL * (change**2).sum() / 2, np.r_[
            (errors * logits).sum(), errors.sum(), slopes.ravel()
        ]

    start = np.r_[1.5, np.zeros(1 + queries.size)]
    bounds = [(1, None)] + [(None, None)] * (1 + queries.size)
    best = scipy.optimize.minimize(
        objective, start, jac=True, bounds=bounds, options={"maxiter": 50}
    ).x
    change = best[2:].reshape(queries.shape) / best[0]
    # The candidates' logits keep their mean and spread, so that their scale stays DETR's.
    before, after = logits[counted], (logits + vectors @ change.T)[counted]
    scale = before.std() / max(after.std(), 1e-6)
    bias = before.mean() - scale * (after.mean() + change @ centre)
    return np.column_stack([scale * (queries + change) - queries, bias])
