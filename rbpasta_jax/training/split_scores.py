"""Takes a split through the Pipeline, each host its share, and accumulates the CLU metric."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.evaluation.clu_metric import MeanAveragePrecision
from rbpasta_jax.evaluation.part_states import PersonStates
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.models.pastanet import Logits
from rbpasta_jax.scoring.fusion import Scores, Weights, with_all_columns
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.triplets import Candidates
from rbpasta_jax.training.splits import Split


class Scored(NamedTuple):
    batches: list[Scores]  # of all hosts
    people: list[PersonStates]
    cut: Int[np.ndarray, "2"]  # people and objects beyond the limit


def score(pipeline: Pipeline, split: Split, images: Sequence[int]) -> Scored:
    """Every host gets the whole. Images are numbered by their place in `images`."""
    places = {image: place for place, image in enumerate(images)}
    own: dict[str, list] = {"batches": [], "people": [], "cut": []}
    for chunk in split.chunks(cluster.own_share(images), "scoring"):
        photographs = list(chunk.values())
        scenes = dict(
            zip(map(places.__getitem__, chunk), pipeline.scenes(photographs), strict=True)
        )
        own["cut"] += [scene.cut for scene in scenes.values()]
        if triplets := pipeline.triplets(photographs, scenes):
            unscored, *rest = triplets.scores(split.unboxed_classes)
            own["batches"] += [[list(unscored), *rest]] * bool(len(unscored.images))
            if triplets.logits:
                own["people"].append(list(_person_states(triplets.candidates, triplets.logits)))
    hosts = cluster.gather(own)
    batches, people, cut = ([item for host in hosts for item in host[key]] for key in own)
    return Scored(
        with_all_columns([Scores(Predictions(*unscored), *rest) for unscored, *rest in batches]),
        [PersonStates(*fields) for fields in people],
        sum(cut, np.zeros(2, int)),
    )


def measure(
    model: Model,
    batches: Sequence[Scores],
    truth: Truth,
    weights: Weights | None = None,
    unseen: Sequence[int] = (),
) -> MeanAveragePrecision:
    """Without `weights`, the model's own are used."""
    of = functools.partial(
        MeanAveragePrecision.from_model_output, truth=truth, unseen=unseen or None
    )
    metric = of(predictions=Predictions.concatenate([]))
    for batch in batches:
        metric = metric.merge(of(predictions=model.predictions(batch, weights)))
    return metric


def _person_states(candidates: Candidates, logits: Logits) -> PersonStates:
    """A person is in a state as surely as in the likeliest of their interactions."""
    pair_scores = expit(logits.interactiveness) * candidates.detector_scores.prod(1)
    _, firsts = np.unique(candidates.members[:, 0], return_index=True)
    scores = np.maximum.reduceat(expit(logits.states) * pair_scores[:, None], firsts)
    return PersonStates(candidates.images[firsts], candidates.boxes[firsts, 0], scores)
