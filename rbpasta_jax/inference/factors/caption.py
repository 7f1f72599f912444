"""How well a class's caption, such as "person ride horse", fits the photograph and the object."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax, logsumexp

from rbpasta_jax import register
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.inference.triplets import Triplets

_HANDICAP = 4.0  # of the other captions, which matter only where they fit far better


@register.factor("caption")
def caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Among all classes. A photograph shows several, and at temperature 1 one would take all."""
    if triplets.vectors is None:
        return None
    tables = triplets.model.tables
    vectors = triplets.vectors.mean(1) / triplets.model.settings.fusion.caption_temperature
    logits = vectors @ tables["captions"].T
    if "other_captions" in tables:  # or a class that is asked for alone would always fit
        others = vectors @ tables["other_captions"].T.astype(np.float32) - _HANDICAP
        logits = np.column_stack([logits, logsumexp(others, 1)])
    return log_softmax(logits, 1)[triplets.candidates.members[triplets.pairs, 1], triplets.classes]


@register.factor("verb_caption", weight=1.5)
def verb_caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Among the object's verbs, for the objects whose verbs the layout prior cannot tell apart."""
    if triplets.vectors is None or triplets.layout is None:
        return None
    tables, objects = triplets.model.tables, triplets.candidates.objects[triplets.pairs]
    logits = triplets.vectors.mean(1) @ tables["captions"].T
    classes = slot_classes(triplets.model.vocabulary)[objects]
    things = triplets.candidates.members[triplets.pairs, 1]
    total = logsumexp(np.where(classes == EMPTY, -np.inf, logits[things[:, None], classes]), 1)
    return (logits[things, triplets.classes] - total) * (tables["object_rows"][objects] < 0)
