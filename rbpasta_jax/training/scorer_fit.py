"""Fits the scorer's weights by maximum likelihood, on the training photographs of several sets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int

from rbpasta_jax.data.scenes import MATCH_IOU
from rbpasta_jax.data.targets import overlap_rows
from rbpasta_jax.scoring import scorer
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.triplets import Triplets
from rbpasta_jax.training.labels import unboxed_classes
from rbpasta_jax.training.splits import Split
from rbpasta_jax.training.view_correction import bag_loss, bags_of
from tfds_hicodet.records import Pairs

_PULL = 0.1  # towards zero, so that a term which no set varies stays there


class Sample(NamedTuple):
    """Some photographs' terms and labels. A cell is a person with a class."""

    names: list[str]  # of the boxed terms, then of the unboxed ones
    boxed: Float[np.ndarray, "rows terms"]
    unboxed: Float[np.ndarray, "cells terms"]
    cells: Int[np.ndarray, " rows"]
    hits: Bool[np.ndarray, " rows"]
    bags: Int[np.ndarray, " cells"]
    has_boxes: bool
    labels: int


def samples_of(pipeline: Pipeline, split: Split) -> list[Sample]:
    labels, samples = dict(enumerate(record.pairs for record in split.records)), []
    for chunk in split.chunks(range(len(labels)), "looking"):
        photographs = list(chunk.values())
        scenes = dict(zip(chunk, pipeline.scenes(photographs), strict=True))
        if triplets := pipeline.judged(photographs, scenes):
            samples.append(sample_of(triplets, {image: labels[image] for image in chunk}))
    return samples


def sample_of(triplets: Triplets, labels: Mapping[int, Pairs]) -> Sample:
    people, vocabulary = triplets.people, triplets.model.vocabulary
    bags = bags_of(people.images, people.boxes, labels, len(vocabulary.classes))
    boxed, unboxed = {}, {}
    for name, term in scorer.terms(triplets):
        if name.startswith(scorer.UNBOXED):
            unboxed[name] = np.broadcast_to(term, bags.shape).ravel()
        else:
            boxed[name] = term
    images, hits = triplets.candidates.images, np.zeros(len(triplets.pairs), bool)
    for image, scene in triplets.scenes.items():
        rows, own = images[triplets.pairs] == image, labels[image]
        overlaps = overlap_rows(scene.things, scene.pairs, own, vocabulary.class_table[:, 1])
        matches = overlaps[triplets.pairs[rows] - images.searchsorted(image)] >= MATCH_IOU
        hits[rows] = (matches & (triplets.classes[rows, None] == own.classes)).any(1)
    return Sample(
        [*boxed, *unboxed],
        np.stack([*boxed.values()], 1, dtype=np.float32),
        np.stack([*unboxed.values()], 1, dtype=np.float32),
        triplets.cells,
        hits,
        bags.ravel(),
        not unboxed_classes(labels.values()),
        sum(len(own.classes) for own in labels.values()),
    )


def fit_scorer(samples: Sequence[Sample]) -> dict[str, float]:
    """The labels without boxes together count as much as those with boxes."""
    pairs, names = sum(own.labels for own in samples if own.has_boxes), samples[0].names
    emphasis = pairs / max(sum(own.labels for own in samples) - pairs, 1)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = _PULL * weights @ weights / 2, _PULL * weights
        for sample in samples:
            share, (loss, slopes) = 1 if sample.has_boxes else emphasis, _loss(sample, weights)
            total, gradient = total + share * loss, gradient + share * slopes
        return total, gradient

    options = {"maxcor": 40, "ftol": 1e-8}
    weights = scipy.optimize.minimize(
        objective, np.zeros(len(names)), jac=True, method="L-BFGS-B", options=options
    ).x.round(3)
    return dict(zip(names, weights.tolist(), strict=True))


def _odds(sample: Sample, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each row, of each cell without a box, and of each cell in all."""
    parts = np.split(weights.astype(np.float32), [sample.boxed.shape[1]])
    rows, unboxed = (
        np.exp((terms @ own).clip(-80, 80), dtype=float)
        for terms, own in zip((sample.boxed, sample.unboxed), parts, strict=True)
    )
    return rows, unboxed, unboxed + np.bincount(sample.cells, rows, len(unboxed))


def _loss(sample: Sample, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Whether they do it, and where the labels have boxes, with which."""
    (rows, unboxed, does), cells = _odds(sample, weights), sample.cells
    loss, slopes = bag_loss(np.log(does), sample.bags)
    is_told = (sample.bags >= 0) & sample.has_boxes
    right = np.bincount(cells, rows * sample.hits, len(does))
    is_missed = right == 0
    right = np.where(is_missed, unboxed, right)
    loss -= np.log(right / does)[is_told].sum()
    slopes, gains = (slopes + is_told) / does, is_told / right
    by_row = rows * (slopes[cells] - sample.hits * gains[cells])
    by_cell = unboxed * (slopes - is_missed * gains)
    return loss, np.r_[by_row.astype("f") @ sample.boxed, by_cell.astype("f") @ sample.unboxed]
