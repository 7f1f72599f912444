"""AP on test splits drawn with replacement from the real one, to tell a gain from luck."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from rbpasta_jax.evaluation.intervals import Estimate, estimate
from rbpasta_jax.evaluation.matching import rank
from rbpasta_jax.evaluation.mean_ap import SETTINGS
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.protocols import PROTOCOLS
from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet.errors import InputError

DRAWS = 500  # the margin is then known to 3%
_PROTOCOL = PROTOCOLS["official"]

Resampled = Float[np.ndarray, "settings draws classes"]  # NaN where a draw has no pair of a class


def compare(
    truth: Truth,
    arm: Iterable[Predictions],
    baseline: Iterable[Predictions],
    classes: Sequence[int] | None = None,
) -> Estimate:
    """The arm's gain in Default mAP over these classes. Each side has predictions for each seed."""
    ours, theirs = ([resample(p, truth, ["default"]) for p in side] for side in (arm, baseline))
    return compare_resampled(ours, theirs, classes)


def compare_resampled(
    arm: Sequence[Resampled], baseline: Sequence[Resampled], classes: Sequence[int] | None = None
) -> Estimate:
    """`compare` in the first setting, for those who resample a run once and compare it often."""
    pairs = zip(arm, baseline, strict=True)
    gains = np.array([mean_over((ours - theirs)[0], classes) for ours, theirs in pairs])
    if np.isnan(gains[:, 0]).any():
        raise InputError("none of these classes has a test pair. Compare on others.")
    return estimate(gains[:, 0], gains)


def mean_over(
    ap: Float[np.ndarray, "draws classes"], classes: Sequence[int] | None
) -> Float[np.ndarray, " draws"]:
    chosen = ap if classes is None else ap[:, list(classes)]
    with np.errstate(invalid="ignore"):
        return np.nansum(chosen, 1, float) / np.isfinite(chosen).sum(1)


def draw_counts(images: int) -> Int[np.ndarray, "images draws"]:
    """How often each draw has each image. Every run gets the same draws, which pairs them.

    The first draw is the test split itself.
    """
    draws = np.random.default_rng(0).integers(images, size=(DRAWS, images))
    draws[0] = np.arange(images)
    return np.stack([np.bincount(draw, minlength=images) for draw in draws], axis=1)


def resample(
    predictions: Predictions, truth: Truth, settings: Sequence[str] = SETTINGS
) -> Resampled:
    """Hits do not depend on the other images, so one matching serves every draw."""
    classes, objects = len(truth.vocabulary.classes), np.array(truth.vocabulary.classes)[:, 1]
    predictions.check(len(truth.image_names), classes)
    ranking = rank(predictions, truth, _PROTOCOL)
    counts = draw_counts(len(truth.image_names)).astype(np.float32)
    positives = _sums(truth.classes, truth.images, classes, counts)
    result = np.empty((len(settings), DRAWS, classes), np.float32)
    for index, span in enumerate(itertools.starmap(slice, itertools.pairwise(ranking.starts))):
        images, hits = predictions.images[ranking.rows[span]], ranking.hits[span]
        for place, setting in enumerate(settings):
            kept = truth.known_objects[images, objects[index]] | (setting == "default")
            result[place, :, index] = _ap(images[kept], hits[kept], positives[index], counts)
    return result


def _ap(
    images: Int[np.ndarray, " ranked"],
    hits: Bool[np.ndarray, " ranked"],
    positives: Float[np.ndarray, " draws"],
    counts: Float[np.ndarray, "images draws"],
) -> Float[np.ndarray, " draws"]:
    """`average_precision`, with each row counted as often as its image was drawn."""
    next_hit, total = hits.cumsum() - hits, int(hits.sum())
    early = next_hit < total  # precision peaks only at hits
    ranks = _sums(next_hit[early], images[early], total, counts).cumsum(0, float)
    found = counts[images[hits]].cumsum(0, float)
    best = np.zeros((total + 1, DRAWS))  # the last row serves recalls that are never reached
    best[:-1] = np.maximum.accumulate((found / np.maximum(ranks, 1))[::-1])[::-1]
    recall = found / np.maximum(positives, 1)
    reached = np.array([(recall < least).sum(0) for least in _PROTOCOL.recall_thresholds])
    return np.where(positives, 100 * np.take_along_axis(best, reached, 0).mean(0), np.nan)


def _sums(
    groups: Int[np.ndarray, " rows"],
    images: Int[np.ndarray, " rows"],
    group_count: int,
    counts: Float[np.ndarray, "images draws"],
) -> Float[np.ndarray, "groups draws"]:
    members = np.ones(len(groups), counts.dtype), (groups, images)
    return sparse.csr_array(members, shape=(group_count, len(counts))) @ counts
