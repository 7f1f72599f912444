"""How well a class's caption, such as "person ride horse", fits the photograph and the object."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, logsumexp

from rbpasta_jax import register
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.inference.triplets import Triplets

_HANDICAP = 4.0  # of the other captions, which matter only where they fit far better
_RIVAL_VERBS = 4  # so many verbs of one object compete in full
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
    among_verbs = _among_verbs(triplets, (whole + boxed, thing), (boxed, person))
    among_classes = log_softmax(boxed, 1)[person, triplets.classes]
    return (among_verbs + among_classes / 2 + _TYPICAL_COST) * (tables["object_rows"][objects] < 0)


@register.factor("joint_verbs")
def joint_verbs(triplets: Triplets) -> Float[np.ndarray, " rows"] | None:
    """Gives back part of what `caption` takes: of an object's many verbs, several hold at once."""
    if triplets.vectors is None:
        return None
    model, pairs = triplets.model, triplets.pairs
    vectors = triplets.vectors.mean(1) / model.settings.fusion.caption_temperature
    fits = vectors @ model.tables["captions"].T, triplets.candidates.members[pairs, 1]
    verbs = (slot_classes(model.vocabulary) != EMPTY).sum(1)[triplets.candidates.objects[pairs]]
    return _among_verbs(triplets, fits) * np.minimum(_RIVAL_VERBS / verbs - 1, 0)


def _among_verbs(
    triplets: Triplets, *fits: tuple[Float[np.ndarray, "things classes"], Int[np.ndarray, " rows"]]
) -> Float[np.ndarray, " rows"]:
    """The log-softmax over the object's verbs of a sum of logits, each read at a box of the row."""
    verbs = slot_classes(triplets.model.vocabulary)[triplets.candidates.objects[triplets.pairs]]
    rivals = sum(logits[boxes[:, None], verbs] for logits, boxes in fits)
    own = sum(logits[boxes, triplets.classes] for logits, boxes in fits)
    return own - logsumexp(np.where(verbs == EMPTY, -np.inf, rivals), 1)
