"""Classes as the phrases that SigLIP reads, and the fixed phrases that compete with them."""

import pathlib
from collections.abc import Sequence

from tfds_hicodet import hico
from tfds_hicodet.phrases import continuous
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON, Vocabulary

MOST_CLASSES = 10_000
Names = tuple[str, str]  # a verb and an object


def captions_of(names: Sequence[Names]) -> list[str]:
    """Such as "person ride horse"."""
    return [f"{verb_phrase(verb)} {thing}".replace("_", " ").strip() for verb, thing in names]


def sentences_of(names: Sequence[Names]) -> list[str]:
    """Such as "a person riding horse". Only COCO speaks of a sports ball."""
    spoken = (caption.replace("sports ball", "ball") for caption in captions_of(names))
    words = (caption.split()[1:] for caption in spoken)
    return [
        " ".join(["a person", verb if verb == "and" else continuous(verb), *rest])
        for verb, *rest in words
    ]


def verb_phrase(verb: str) -> str:
    return f"{PERSON} {'and' if verb == NO_INTERACTION else verb}".replace("_", " ")


def thing_phrase(thing: str) -> str:
    return f"{PERSON} with {thing}".replace("_", " ")


def hico_interactions() -> list[Names]:
    return [names for names in hico.vocabulary().class_names if names[0] != NO_INTERACTION]


def rival_actions() -> list[Names]:
    """HICO-DET's interactions, then everyday actions that it lacks."""
    everyday = (line.partition(" ")[::2] for line in _lines("actions.txt"))
    return [*hico_interactions(), *everyday]


def rival_things() -> list[str]:
    return [*(name for name in hico.vocabulary().objects if name != PERSON), *_lines("things.txt")]


def known_phrases() -> list[str]:
    """Those whose vectors ship with the package."""
    known = hico.vocabulary()
    names = [*known.class_names, *rival_actions()]
    phrases = captions_of(names) + sentences_of(names) + list(map(verb_phrase, known.verbs))
    return list(dict.fromkeys(phrases + list(map(thing_phrase, rival_things()))))


def vocabulary_of(names: Sequence[Names], first_objects: Sequence[str] = (PERSON,)) -> Vocabulary:
    names = list(dict.fromkeys(names))
    verbs = {verb: i for i, verb in enumerate(dict.fromkeys(verb for verb, _ in names))}
    things = dict.fromkeys([*first_objects, *(thing for _, thing in names)])
    objects = {thing: i for i, thing in enumerate(things)}
    return Vocabulary(tuple(verbs), tuple(objects), tuple((verbs[v], objects[o]) for v, o in names))


def _lines(name: str) -> list[str]:
    return pathlib.Path(__file__).with_name(name).read_text().splitlines()
