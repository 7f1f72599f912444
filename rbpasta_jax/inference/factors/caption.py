"""How well a class's caption, such as "person ride horse", fits the photograph and the object."""

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax, logsumexp

from rbpasta_jax import register
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.inference.triplets import Triplets

_HANDICAP = 4.0  # of the other captions, which matter only where they fit far better
_TYPICAL_COST = 0.9  # of verb_caption to a right answer, so that one calibration fits all objects


@register.factor("caption")
def caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Among all classes. A photograph shows several, and at temperature 1 one would take all."""
    if triplets.vectors is None:
        return None
    tables, temperature = triplets.model.tables, triplets.model.settings.fusion.caption_temperature
    logits = triplets.caption_logits[2] / temperature
    if "other_captions" in tables:  # or a class that is asked for alone would always fit
        others = triplets.vectors[:, 2] @ tables["other_captions"].T.astype(np.float32)
        logits = np.column_stack([logits, logsumexp(others / temperature, 1) - _HANDICAP])
    return log_softmax(logits, 1)[triplets.candidates.members[triplets.pairs, 1], triplets.classes]


@register.factor("verb_caption", weight=2)
def verb_caption(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """For objects outside HICO-DET, where the layout prior cannot tell who does what.

    It reads the person's box too: among the object's verbs, and more weakly among all classes.
    """
    if triplets.vectors is None or triplets.layout is None:
        return None
    (whole, boxed), objects = triplets.caption_logits[:2] / 3, triplets.candidates.objects
    person, thing = triplets.candidates.members.T[..., None]
    verbs = slot_classes(triplets.model.vocabulary)[objects]
    logits = (whole + boxed)[thing, verbs] + boxed[person, verbs]
    logs = log_softmax(np.where(verbs == EMPTY, -1e9, logits), 1)
    logs += log_softmax(boxed, 1)[person, verbs] / 2 + _TYPICAL_COST
    is_new = triplets.model.tables["object_rows"][objects, None] < 0
    return (logs * is_new)[triplets.pairs, triplets.slots]


@register.factor("joint_verbs")
def joint_verbs(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Adds to a caption's probability that of the verbs which imply it, as straddle does ride."""
    if triplets.vectors is None or triplets.layout is None:
        return None
    logits = triplets.caption_logits[2] / triplets.model.settings.fusion.caption_temperature
    gains = np.zeros_like(logits)
    for thing in np.unique(triplets.candidates.objects):
        own, together = triplets.model.verbs_together(thing)
        implies = together**2  # the captions are too unsure for a weak link to mean anything
        np.fill_diagonal(implies, 1)
        odds = np.exp(logits[:, own], dtype=float)
        gains[:, own] = np.log(odds @ implies / odds)
    return gains[triplets.candidates.members[triplets.pairs, 1], triplets.classes]
