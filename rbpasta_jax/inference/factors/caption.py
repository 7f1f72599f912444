"""How well a class's caption, such as "person ride horse", fits the photograph and the object."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax

from rbpasta_jax import register
from rbpasta_jax.inference.triplets import Triplets

TEMPERATURE = 3.0  # a photograph shows several classes, and SigLIP would give all to one


@register.factor("caption")
def caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    if triplets.vectors is None:
        return None
    # The whole image shows the activity, and the box shows which object takes part.
    logits = triplets.vectors.mean(1) @ triplets.model.tables["captions"].T
    things = triplets.candidates.members[triplets.pairs, 1]
    return log_softmax(logits / TEMPERATURE, 1)[things, triplets.classes]
