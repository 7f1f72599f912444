"""The fixed rivals of a question. Other questions are not among them, and take nothing away."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rbpasta_jax.prior import phrases
from rbpasta_jax.prior.neighbours import Embed
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import NO_OBJECT, PERSON, Vocabulary

# Above these cosines, a rival is another wording of the phrase or the object itself.
_SAME_ACTION, _SAME_THING = 0.6, 0.9
_NEARNESS = 8.0  # a rival counts e times less for each eighth of a cosine that it lies further off
_TEMPERATURE = 2.0  # so that many fair rivals count, and not only the best


class Fits(NamedTuple):
    """How well each phrase fits each view, in SigLIP's logits."""

    alone: Float[np.ndarray, "people classes"]
    beside_actions: Float[np.ndarray, "people classes"]
    beside_other_verbs: Float[np.ndarray, "people classes"]  # on the same object
    object_beside_things: Float[np.ndarray, "people objects"]


def tables(vocabulary: Vocabulary, embed: Embed) -> dict[str, np.ndarray]:
    """All that `fits` reads. A saved model keeps them, so a later list of rivals cannot move it."""
    actions, names = phrases.rival_actions(), vocabulary.class_names
    questions, rivals = _meanings(names, embed), _meanings(actions, embed)
    others = phrases.rival_things()
    # Nothing reads these two rows, and phrases that are not shipped would load the text tower.
    asked = [others[0] if name in (PERSON, NO_OBJECT) else name for name in vocabulary.objects]
    things, rival_things = (embed(list(map(phrases.thing_phrase, own))) for own in (asked, others))
    (verbs, objects), (rival_verbs, rival_objects) = np.transpose(names), np.transpose(actions)
    same_object = objects[:, None] == list(map(normalise, rival_objects))
    is_other_verb = same_object & (verbs[:, None] != rival_verbs) & (objects[:, None] != NO_OBJECT)
    return {
        "questions": questions,
        "rivals": rivals,
        "rival_weights": _weights(questions, rivals, _SAME_ACTION),
        "other_verbs": is_other_verb,
        "things": things,
        "rival_things": rival_things,
        "thing_weights": _weights(things, rival_things, _SAME_THING),
    }


def fits(views: Float[np.ndarray, "people width"], tables: Mapping[str, np.ndarray]) -> Fits:
    alone, actions = views @ tables["questions"].T, views @ tables["rivals"].T
    things, rival_things = views @ tables["things"].T, views @ tables["rival_things"].T
    return Fits(
        alone,
        _lead(alone, actions, tables["rival_weights"]),
        _lead(alone, actions, tables["other_verbs"]),
        _lead(things, rival_things, tables["thing_weights"]),
    )


def _lead(
    own: Float[np.ndarray, "people phrases"],
    rivals: Float[np.ndarray, "people rivals"],
    weights: Float[np.ndarray, "phrases rivals"],
) -> Float[np.ndarray, "people phrases"]:
    """Zero for a phrase without a rival."""
    best = rivals.max(1, keepdims=True)
    total = np.exp((rivals - best) / _TEMPERATURE) @ weights.T
    lead = own - best - _TEMPERATURE * np.log(np.maximum(total, 1e-30))
    return np.where(total > 0, lead, 0)


def _meanings(names: Sequence[phrases.Names], embed: Embed) -> Float[np.ndarray, "names width"]:
    """The mean of two wordings is steadier than either."""
    vectors = embed(phrases.captions_of(names) + phrases.sentences_of(names))
    return (vectors[: len(names)] + vectors[len(names) :]) / 2


def _weights(
    own: Float[np.ndarray, "phrases width"], rivals: Float[np.ndarray, "rivals width"], same: float
) -> Float[np.ndarray, "phrases rivals"]:
    """Near rivals are the look-alikes. Far ones may well be true beside the phrase."""
    centre = rivals.mean(0)  # all phrases are much alike before it is taken off
    own, rivals = (
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in (own - centre, rivals - centre)
    )
    cosines = own @ rivals.T
    return (cosines < same) * np.exp(_NEARNESS * cosines)
