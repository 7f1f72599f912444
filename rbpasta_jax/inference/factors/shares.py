"""A triplet's share of the score, by the factors before it, of those that compete with it."""

import numpy as np
from jaxtyping import Float, Int

from rbpasta_jax import register
from rbpasta_jax.inference.fusion import RULED, log_total, squeezed
from rbpasta_jax.inference.triplets import Triplets

_EXCLUSION = 8  # verbs that hold together a third of the time are hardly rivals


@register.factor("share")
def share(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    """Among the class's triplets with the same person or the same object."""
    person, thing = triplets.candidates.members[triplets.pairs].T
    scores, classes = _scores_without(triplets), triplets.classes
    return np.log(
        scores / (_total(scores, classes, person) + _total(scores, classes, thing) - scores)
    )


@register.factor("verb_share")
def verb_share(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    """Among the person's objects. One class's rule must not reach another's score."""
    verbs = np.array(triplets.model.vocabulary.classes)[triplets.classes, 0]
    scores = _scores_without(triplets, *RULED)
    person = triplets.candidates.members[triplets.pairs, 0]
    return np.log(scores / _total(scores, verbs, person))


@register.factor("rival_verbs", weight=0.5)
def rival_verbs(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Among the pair's verbs that never hold with it: who rides a bicycle does not walk it."""
    if triplets.layout is None:
        return None
    objects, classes = triplets.candidates.objects, triplets.model.vocabulary.class_table
    scores = np.zeros((len(objects), triplets.slots.max(initial=0) + 1))
    scores[triplets.pairs, triplets.slots] = own_scores = _scores_without(triplets, *RULED)
    rivals = np.zeros_like(scores)
    for thing in np.unique(objects):
        own, together = triplets.model.verbs_together(thing)
        excludes = (1 - np.maximum(together, together.T)) ** _EXCLUSION
        np.fill_diagonal(excludes, 0)
        cells = np.ix_(objects == thing, np.flatnonzero(classes[:, 1] == thing).searchsorted(own))
        rivals[cells] = scores[cells] @ excludes
    return -np.log1p(rivals[triplets.pairs, triplets.slots] / own_scores)


def _scores_without(triplets: Triplets, *factors: str) -> Float[np.ndarray, " rows"]:
    left_out = ("share", "verb_share", "rival_verbs", *factors)
    weights = {name: weight for name, weight in triplets.weights.items() if name not in left_out}
    return np.exp(squeezed(log_total(triplets.log_scores, weights)), dtype=np.float64)


def _total(
    scores: Float[np.ndarray, " rows"],
    kinds: Int[np.ndarray, " rows"],
    boxes: Int[np.ndarray, " rows"],
) -> Float[np.ndarray, " rows"]:
    _, groups = np.unique(boxes * (kinds.max(initial=0) + 1) + kinds, return_inverse=True)
    return np.bincount(groups, scores)[groups]
