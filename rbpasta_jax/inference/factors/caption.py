"""How well a class's caption, such as "person ride horse", fits the photograph and the object."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, logsumexp

from rbpasta_jax import register
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.inference.triplets import Triplets

_HANDICAP = 4.0  # of the other captions, which matter only where they fit far better
_TYPICAL_COST = 0.7  # of verb_caption to a right answer, so that one calibration fits all objects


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
    """For objects outside HICO-DET, where the layout prior cannot tell who does what.

    It reads the person's box too: among the object's verbs, and more weakly among all classes.
    """
    if triplets.vectors is None or triplets.layout is None:
        return None
    tables, objects = triplets.model.tables, triplets.candidates.objects[triplets.pairs]
    whole, boxed = np.moveaxis(triplets.vectors @ tables["captions"].T / 3, 1, 0)
    person, thing = triplets.candidates.members[triplets.pairs].T

    def fit(classes: Int[np.ndarray, "rows slots"]) -> Float[np.ndarray, "rows slots"]:
        return (whole + boxed)[thing[:, None], classes] + boxed[person[:, None], classes]

    verbs = slot_classes(triplets.model.vocabulary)[objects]
    total = logsumexp(np.where(verbs == EMPTY, -np.inf, fit(verbs)), 1)
    among_classes = log_softmax(boxed, 1)[person, triplets.classes]
    log_scores = fit(triplets.classes[:, None])[:, 0] - total + among_classes / 2
    return (log_scores + _TYPICAL_COST) * (tables["object_rows"][objects] < 0)
