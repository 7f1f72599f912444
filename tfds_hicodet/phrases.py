"""Reads a phrase of plain English as a verb and, if it has one, an object."""

import functools
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import NO_INTERACTION, NO_OBJECT, PERSON

LONGEST = 200  # characters


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DETERMINERS = _words("a an the some any another his her their its my your our one's own")
_PARTICLES = _words(
    """about across after against along around at away back behind beside by down for from in inside
    into near next off on onto out outside over through to towards under up with"""
)
_NEGATIONS = _words("not no non never without nobody none neither nor cannot except lacking")
_JOINERS = _words("and or while whilst then but plus")
_LEADS = _words("is are was were who that currently busy")  # between a subject and its verb
_PEOPLE = _words(
    """person people persons human man men woman women boy girl child children kid baby toddler
    teenager adult guy lady gentleman someone somebody anyone anybody everyone he she they him them
    who friend worker player student customer each_other other_person"""
)
# A word that names a kind of the object, such as basketball, would lose its meaning here.
_OTHER_WORDS = {
    "airplane": "aeroplane aircraft plane",
    "backpack": "rucksack knapsack",
    "baseball_bat": "bat",
    "baseball_glove": "mitt",
    "bicycle": "bike cycle pushbike",
    "car": "automobile",
    "cat": "kitten",
    "cell_phone": "phone cellphone smartphone smart_phone mobile mobile_phone telephone",
    "couch": "sofa settee",
    "cow": "cattle",
    "cup": "mug teacup coffee_cup coffee_mug",
    "dining_table": "table dinner_table",
    "dog": "puppy",
    "donut": "doughnut",
    "fire_hydrant": "hydrant",
    "frisbee": "flying_disc",
    "hair_drier": "hair_dryer hairdryer hairdrier blow_dryer",
    "handbag": "purse",
    "horse": "pony",
    "hot_dog": "hotdog",
    "laptop": "laptop_computer notebook_computer",
    "microwave": "microwave_oven",
    "motorcycle": "motorbike motor_bike motor_cycle",
    "mouse": "computer_mouse",
    "potted_plant": "houseplant house_plant pot_plant",
    "refrigerator": "fridge",
    "remote": "remote_control",
    "skis": "ski",
    "sports_ball": "ball",
    "suitcase": "luggage",
    "teddy_bear": "teddy",
    "tennis_racket": "racket racquet tennis_racquet",
    "tie": "necktie",
    "toothbrush": "tooth_brush",
    "truck": "lorry",
    "tv": "television telly",
    "wine_glass": "wineglass",
}


class Question(NamedTuple):
    phrase: str  # as it was typed
    verb: str
    object: str  # NO_OBJECT for an action without one

    @property
    def names(self) -> tuple[str, str]:
        return self.verb, self.object


def spelt(verb: str, thing: str) -> str:
    """A class as the phrase that reads back as it."""
    return f"{verb} {thing}".strip()


def read_phrase(phrase: str, classes: Collection[tuple[str, str]] = ()) -> Question:
    """One of `classes` that is typed word for word is taken as it is, whatever its words."""
    if not isinstance(phrase, str):
        raise InputError(f"a phrase is text, such as 'ride a bike', and {phrase!r:.100} is not.")
    if len(phrase) > LONGEST:
        raise InputError(f"the phrase {phrase[:40]!r}... is over {LONGEST} characters. Shorten it.")
    if any(unicodedata.category(letter) == "Cs" for letter in phrase):
        raise InputError(f"the phrase {phrase!a} is not UTF-8. Type or save it as UTF-8.")
    text = unicodedata.normalize("NFKC", phrase).lower().replace("\u2019", "'")
    words = text.strip(" \t\r\n.?!\"'").split()
    for cut in range(len(words), 0, -1):
        names = normalise(" ".join(words[:cut])), normalise(" ".join(words[cut:]))
        if names in classes:
            return Question(phrase, *names)
    _refuse_what_is_not_one_action(phrase, words)
    if len(words) == 1 and "_" in text:  # as folders are named: ride_bike
        words = normalise(text).split("_")
        _refuse_what_is_not_one_action(phrase, words)
    if len(words) == 2 and "_" in "".join(words):
        verb, thing = normalise(words[0]), normalise(words[1])
    else:
        verb, thing = _verb_and_object(_without_subject(phrase, words))
    if not verb:
        raise InputError(f"the phrase {phrase!r} has no verb. Write one like 'ride a bike'.")
    return Question(phrase, verb, thing)


def _refuse_what_is_not_one_action(phrase: str, words: Sequence[str]) -> None:
    if not re.search(r"[^\W_]", "".join(words)):
        raise InputError(f"the phrase {phrase!r} has no words. Write one like 'ride a bike'.")
    pieces = {piece for w in words if w != NO_INTERACTION for piece in normalise(w).split("_")}
    if pieces & _NEGATIONS or any(word.endswith("n't") for word in words):
        raise InputError(
            f"the phrase {phrase!r} has a negation, and the model only finds what people do. Ask "
            "two phrases, such as 'ride bicycle' and 'wear helmet', and keep each `person` who "
            "has the first answer and lacks the second."
        )
    if re.search(r"[,;|/&+\n]|\.\s", phrase.strip(" \r\n.")) or _JOINERS.intersection(words):
        raise InputError(
            f"the phrase {phrase!r} is a list. Give each action as a phrase of its own, as in "
            "--find 'ride bicycle' 'hold cup'. If it is one action, join the words of its verb and "
            "of its object with underscores."
        )


def _without_subject(phrase: str, words: Sequence[str]) -> list[str]:
    """Drops "a photo of a young man who is" before the verb."""
    for end in range(1, len(words)):
        subject, rest = words[:end], [word for word in words[end:] if word not in _LEADS]
        is_subject = subject[0] in _DETERMINERS | _LEADS | _PEOPLE or not _verb(subject[0])
        names_someone = _thing(subject[-1]) == PERSON
        if is_subject and names_someone and rest and (_verb(rest[0]) or rest[0].endswith("ing")):
            return rest
    if words[0] in _DETERMINERS or (_thing(words[0]) == PERSON and not _verb(words[0])):
        raise InputError(
            f"the phrase {phrase!r} does not say what a person does. Start with the verb, as in "
            "'ride a bike', or with the person, as in 'a person riding a bike'."
        )
    return [word for word in words if word not in _LEADS] or list(words)


def _verb_and_object(words: Sequence[str]) -> tuple[str, str]:
    verb, rest = words[0], [word for word in words[1:] if word not in _DETERMINERS]
    if rest and rest[-1].endswith("ing") and _verb(rest[-1]):  # as in "horse riding"
        thing = _thing(" ".join([verb, *rest[:-1]]))
        if thing != PERSON and thing in _objects().values():
            return _verb(rest[-1]), thing
    verbs = [_verb(verb) or verb]
    while rest and (rest[0] in _PARTICLES or _is_adverb(rest[0])):
        verbs.append(rest.pop(0))
    return normalise(" ".join(verbs)), _thing(" ".join(rest)) if rest else NO_OBJECT


def _verb(word: str) -> str:
    """Its plain form, or "" if it is no verb that we know."""
    if word in _plain_verbs():  # spares loading the tables
        return word
    lemmas = _lemmas(word).get("VERB", ())
    stems = (word.removesuffix(ending) for ending in ("ing", "s"))  # the tables lack "texting"
    lemmas = lemmas or tuple(stem for stem in stems if stem in _plain_verbs())
    return word if word in lemmas else next(iter(lemmas), "")


def _is_adverb(word: str) -> bool:
    return word.endswith("ly") and _lemmas(word).keys() == {"ADV"}


def _thing(words: str) -> str:
    """The detector's name for it, if it has one."""
    name = normalise(words)
    if name in _objects():
        return _objects()[name]
    *first, last = name.split("_")
    if not last.endswith(("s", "mice", "men")):
        return name
    singular = ("_".join([*first, noun]) for noun in (*_lemmas(last).get("NOUN", ()), last[:-1]))
    return next((_objects()[own] for own in singular if own in _objects()), name)


def _lemmas(word: str) -> dict[str, tuple[str, ...]]:
    import lemminflect  # its tables take a third of a second

    return lemminflect.getAllLemmas(word)


@functools.cache
def _objects() -> dict[str, str]:
    others = {word: name for name, words in _OTHER_WORDS.items() for word in words.split()}
    coco = {name: name for name in hico.coco_objects().values()}
    return others | dict.fromkeys(_PEOPLE, PERSON) | coco


@functools.cache
def _plain_verbs() -> frozenset[str]:
    return frozenset(verb.partition("_")[0] for verb in hico.vocabulary().verbs)


def continuous(verb: str) -> str:
    """ "riding", for "ride"."""
    import lemminflect

    forms = lemminflect.getAllInflections(verb, "VERB").get("VBG")
    return forms[0] if forms else f"{verb.removesuffix('ing').removesuffix('e')}ing"
