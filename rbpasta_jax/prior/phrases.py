"""Classes as phrases: those that users type, and those that SigLIP reads."""

from collections.abc import Sequence

from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON, Vocabulary

MOST_CLASSES = 10_000
_ARTICLES = ("a", "an", "the")
_PARTICLES = "at by down from in inside into off on onto out over through to under up with"


def captions_of(vocabulary: Vocabulary) -> list[str]:
    return [
        f"{verb_phrase(verb)} {thing.replace('_', ' ')}" for verb, thing in vocabulary.class_names
    ]


def verb_phrase(verb: str) -> str:
    return f"{PERSON} {'and' if verb == NO_INTERACTION else verb}".replace("_", " ")


def known_phrases() -> list[str]:
    """Those of HICO-DET, whose vectors ship with the package."""
    return captions_of(hico.vocabulary()) + list(map(verb_phrase, hico.vocabulary().verbs))


def read_phrase(phrase: str) -> tuple[str, str]:
    """Two words are read as they are. Of more, the verb is the first, with any particles."""
    words = phrase.split()
    if len(words) > 2:
        words = [words[0], *(word for word in words[1:] if word.lower() not in _ARTICLES)]
    end = 1
    while end < len(words) - 1 and words[end].lower() in _PARTICLES.split():
        end += 1
    verb, thing = normalise(" ".join(words[:end])), normalise(" ".join(words[end:]))
    if not (verb and thing):
        raise InputError(
            f"{phrase[:100]!r} is not a verb, a space and an object, as in 'ride horse'."
        )
    return verb, thing


def vocabulary_of(phrases: Sequence[str]) -> Vocabulary:
    """Without any, HICO-DET's interactions."""
    if len(phrases) > MOST_CLASSES:
        raise InputError(f"at most {MOST_CLASSES:,} interactions can be looked for at once.")
    names = list(dict.fromkeys(map(read_phrase, phrases)))
    names = names or [name for name in hico.vocabulary().class_names if name[0] != NO_INTERACTION]
    verbs = {verb: i for i, verb in enumerate(dict.fromkeys(verb for verb, _ in names))}
    objects = {o: i for i, o in enumerate(dict.fromkeys([PERSON, *(thing for _, thing in names)]))}
    return Vocabulary(tuple(verbs), tuple(objects), tuple((verbs[v], objects[o]) for v, o in names))
