"""A triplet's share of the score, by the factors before it, of those that compete with it."""

import numpy as np
from jaxtyping import Float, Int

from rbpasta_jax import register
from rbpasta_jax.scoring.fusion import log_total, squeezed
from rbpasta_jax.scoring.triplets import Triplets

_RULED = ("parts", "evidence")  # the factors that a rule reaches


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
    scores = _scores_without(triplets, *_RULED)
    person = triplets.candidates.members[triplets.pairs, 0]
    return np.log(scores / _total(scores, verbs, person))


def _scores_without(triplets: Triplets, *factors: str) -> Float[np.ndarray, " rows"]:
    left_out = ("share", "verb_share", *factors)
    weights = {name: weight for name, weight in triplets.weights.items() if name not in left_out}
    return np.exp(squeezed(log_total(triplets.log_scores, weights)), dtype=np.float64)


def _total(
    scores: Float[np.ndarray, " rows"],
    kinds: Int[np.ndarray, " rows"],
    boxes: Int[np.ndarray, " rows"],
) -> Float[np.ndarray, " rows"]:
    _, groups = np.unique(boxes * (kinds.max(initial=0) + 1) + kinds, return_inverse=True)
    return np.bincount(groups, scores)[groups]
