"""How likely the verb is where two boxes lie so, by HICO-DET's annotations."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit

from rbpasta_jax import register
from rbpasta_jax.inference.triplets import Triplets


@register.factor("layout", weight=0.8)
def layout(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    if triplets.layout is None:
        return None
    mixtures = triplets.model.tables["verb_mixtures"][triplets.classes]
    is_known = triplets.model.tables["object_rows"][triplets.candidates.objects] >= 0
    # Layouts of other objects say less about one that HICO-DET lacks.
    logs = log_expit(triplets.layout.verbs) * np.where(is_known, 1, 0.5).astype("f")[:, None]
    return np.einsum("rv,rv->r", logs[triplets.pairs], mixtures)
