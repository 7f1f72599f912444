"""How sure the detector is of each box."""

import numpy as np
from jaxtyping import Float

from rbpasta_jax import register
from rbpasta_jax.inference.fusion import safe_log
from rbpasta_jax.inference.triplets import Triplets


@register.factor("person_score", weight=2.8)
def person_score(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    return safe_log(triplets.candidates.detector_scores[triplets.pairs, 0])


@register.factor("object_score", weight=2.8)
def object_score(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    return safe_log(triplets.candidates.detector_scores[triplets.pairs, 1])
