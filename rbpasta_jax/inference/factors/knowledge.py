"""The scorer's log-odds, which the factors after it correct."""

import numpy as np
from jaxtyping import Float

from rbpasta_jax import register
from rbpasta_jax.inference.model import KNOWLEDGE
from rbpasta_jax.inference.triplets import Triplets


@register.factor(KNOWLEDGE)
def knowledge(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    return triplets.judged.rows if triplets.judged else None
