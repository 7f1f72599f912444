"""How well a class's caption fits the photograph and the object. For models of release 0.2."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax, logsumexp

from rbpasta_jax import register
from rbpasta_jax.scoring.triplets import Triplets

_HANDICAP = 4.0  # of the other captions, which matter only where they fit far better


@register.factor("caption")
def caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Among all classes. A photograph shows several, and at temperature 1 one would take all."""
    if triplets.box_vectors is None:
        return None
    tables = triplets.model.tables
    vectors = triplets.box_vectors / triplets.model.settings.fusion.caption_temperature
    logits = vectors @ tables["captions"].T
    if "other_captions" in tables:  # or a class that is asked for alone would always fit
        others = logsumexp(vectors @ tables["other_captions"].T.astype(np.float32), 1)
        logits = np.column_stack([logits, others - _HANDICAP])
    return log_softmax(logits, 1)[triplets.candidates.members[triplets.pairs, 1], triplets.classes]
