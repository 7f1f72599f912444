"""The built-in factors. `fusion.factors` chooses among them."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit

from rbpasta_jax import register
from rbpasta_jax.models.pastanet import PART_STREAM
from rbpasta_jax.scoring.fusion import safe_log
from rbpasta_jax.scoring.model import KNOWLEDGE
from rbpasta_jax.scoring.triplets import Triplets


@register.factor(KNOWLEDGE)
def knowledge(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """The scorer's log-odds, which the heads correct."""
    return triplets.judged.rows if triplets.judged else None


@register.factor("person_score", weight=2.8)
def person_score(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    return safe_log(triplets.candidates.detector_scores[triplets.pairs, 0])


@register.factor("object_score", weight=2.8)
def object_score(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    return safe_log(triplets.candidates.detector_scores[triplets.pairs, 1])


@register.factor(PART_STREAM, weight=0.5)
def parts(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    return _streams(triplets).get(PART_STREAM)


@register.factor("instance", weight=0.5)
def instance(triplets: Triplets) -> dict[str, Float[np.ndarray, " rows"]]:
    return {name: own for name, own in sorted(_streams(triplets).items()) if name != PART_STREAM}


@register.factor("interactiveness", weight=0.25)
def interactiveness(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    return log_expit(triplets.logits.interactiveness)[triplets.pairs] if triplets.logits else None


@register.factor("evidence")
def evidence(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    if triplets.logits is None:
        return None
    return np.asarray(triplets.logits.evidence)[triplets.pairs, triplets.slots]


def _streams(triplets: Triplets) -> dict[str, Float[np.ndarray, " rows"]]:
    streams = triplets.logits.streams if triplets.logits else {}
    logits = {
        name: np.asarray(own)[triplets.pairs, triplets.slots] for name, own in streams.items()
    }
    if triplets.model.settings.train.corrects:
        # Each stream learned the whole correction, and the default weights average two halves.
        return logits if len(logits) > 1 else {name: 2 * own for name, own in logits.items()}
    if (trust := triplets.model.tables.get("trust")) is None:
        return {name: log_expit(own) for name, own in logits.items()}
    # The heads of release 0.3 never saw the scorer, and count as far as their examples allow.
    return {
        name: trust[triplets.classes] * (log_expit(own) + np.log(2)) for name, own in logits.items()
    }
