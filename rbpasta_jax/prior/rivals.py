"""The fixed rivals of a question. Other questions are not among them, and take nothing away."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from rbpasta_jax.prior import phrases
from rbpasta_jax.prior.neighbours import Embed
from tfds_hicodet import hico
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import NO_OBJECT, PERSON, Vocabulary

# Above these cosines, a rival means much the same as the phrase, or only rewords it.
_SAME_ACTION, _SAME_WORDS = 0.6, 0.9
_NEARNESS = 8.0  # a rival counts e times less for each eighth of a cosine that it lies further off
_HARDLY_EVER = 0.05
_TEMPERATURE = 2.0  # so that many fair rivals count, and not only the best


class Fits(NamedTuple):
    """How well each phrase fits each view, in SigLIP's logits."""

    alone: Float[np.ndarray, "people classes"]
    beside_actions: Float[np.ndarray, "people classes"]
    beside_uses: Float[np.ndarray, "people classes"]  # of that very object, such as playing it
    objects: Float[np.ndarray, "people objects"]
    object_beside_things: Float[np.ndarray, "people objects"]


def tables(
    vocabulary: Vocabulary, embed: Embed, layout: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """All that `fits` reads. A saved model keeps them, so a later list of rivals cannot move it."""
    actions, names = phrases.rival_actions(), vocabulary.class_names
    questions, rivals = _meanings(names, embed), _meanings(actions, embed)
    others = phrases.rival_things()
    # Nothing reads these two rows, and phrases that are not shipped would load the text tower.
    asked = [others[0] if name in (PERSON, NO_OBJECT) else name for name in vocabulary.objects]
    things, rival_things = (embed(list(map(phrases.thing_phrase, own))) for own in (asked, others))
    objects, rival_objects = ([normalise(thing) for _, thing in own] for own in (names, actions))
    verbs, rival_verbs = (np.array([verb for verb, _ in own]) for own in (names, actions))
    same_object = np.array(objects)[:, None] == rival_objects
    cosines, of_things = _cosines(questions, rivals), _cosines(things, rival_things)
    is_rival = (cosines < _SAME_ACTION) | (same_object & _exclude(names, actions, layout))
    is_rival &= ~_include(names, actions)
    weights = {
        # Near rivals are the look-alikes. Far ones may well be true beside the phrase.
        "rival_weights": is_rival * np.exp(_NEARNESS * cosines.clip(max=_SAME_ACTION)),
        "uses": same_object & (verbs[:, None] != rival_verbs),
        "thing_weights": (of_things < _SAME_WORDS) * np.exp(_NEARNESS * of_things),
    }
    found = {
        "questions": questions,
        "rivals": rivals,
        "things": things,
        "rival_things": rival_things,
    }
    return {name: own.astype(np.float32) for name, own in (found | weights).items()}


def fits(views: Float[np.ndarray, "people width"], tables: Mapping[str, np.ndarray]) -> Fits:
    alone, actions = views @ tables["questions"].T, views @ tables["rivals"].T
    things, rival_things = views @ tables["things"].T, views @ tables["rival_things"].T
    return Fits(
        alone,
        _lead(alone, actions, tables["rival_weights"]),
        _lead(alone, actions, tables["uses"]),
        things,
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


def _include(
    own: Sequence[phrases.Names], rivals: Sequence[phrases.Names]
) -> Bool[np.ndarray, "phrases rivals"]:
    """Whether one is only a verb, and the other is a way of doing that: kick, and kick ball."""
    (verbs, objects), (rival_verbs, rival_objects) = np.transpose(own), np.transpose(rivals)
    stems, rival_stems = (np.char.partition(some, "_")[:, 0] for some in (verbs, rival_verbs))
    is_wider = (objects == NO_OBJECT)[:, None] & (verbs[:, None] == rival_stems)
    return is_wider | ((rival_objects == NO_OBJECT) & (stems[:, None] == rival_verbs))


def _exclude(
    own: Sequence[phrases.Names], rivals: Sequence[phrases.Names], layout: Mapping[str, np.ndarray]
) -> Bool[np.ndarray, "phrases rivals"]:
    """Whether HICO-DET hardly ever has the two verbs together, as with ride and walk."""
    seen = zip(hico.vocabulary().verbs, layout["seen"].sum(0) > 0, strict=True)
    numbers = {verb: number for number, (verb, is_seen) in enumerate(seen) if is_seen}
    rows, columns = ([numbers.get(verb, -1) for verb, _ in names] for names in (own, rivals))
    apart = np.maximum(layout["together"], layout["together"].T) < _HARDLY_EVER
    np.fill_diagonal(apart, False)
    return np.pad(apart, (0, 1))[np.ix_(rows, columns)]


def _cosines(
    own: Float[np.ndarray, "phrases width"], rivals: Float[np.ndarray, "rivals width"]
) -> Float[np.ndarray, "phrases rivals"]:
    centre = rivals.mean(0)  # all phrases are much alike before it is taken off
    own, rivals = (
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in (own - centre, rivals - centre)
    )
    return own @ rivals.T
