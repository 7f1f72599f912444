"""Turns CVAT's and labelme's groups of shapes into interactions."""

import collections
from collections.abc import Mapping, Sequence

from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.photograph import Interaction, Photograph, Shape, object_name, verbs_in
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import PERSON

_VERB_KEYS = ("verb", "action", "interaction", "relation", "predicate", "activity")
_NOT_VERBS = {"occluded", "truncated", "difficult", "crowd", "iscrowd", "is_crowd", "blurred"}


def verbs_of(attributes: Mapping[str, object]) -> list[str]:
    """The values of attributes with a name like `verb`, or else the names of ticked checkboxes."""
    values = {normalise(name): str(value) for name, value in attributes.items()}
    named = [v for name, v in values.items() if name.rstrip("s_0123456789") in _VERB_KEYS]
    ticked = [name for name, v in values.items() if v.lower() == "true" and name not in _NOT_VERBS]
    return verbs_in(named or ticked)


def add_interactions(photographs: Sequence[tuple[Photograph, list[Shape]]]) -> list[Photograph]:
    groups = []
    for photograph, shapes in photographs:
        own = collections.defaultdict(list)
        for number, shape in enumerate(shapes):
            own[(number,) if shape.group is None else shape.group].append(shape)
        groups += [(photograph, members) for members in own.values()]
    # Between two people, the verb is on the box that has it in the other groups.
    on_objects = {
        not _is_person(shape)
        for _, members in groups
        if {_is_person(shape) for shape in members if shape.box} == {True, False}
        for shape in members
        if shape.verbs
    } == {True}
    for photograph, members in groups:
        if (count := sum(shape.box is not None for shape in members)) < 2:
            photograph.unused_boxes += count
            continue
        try:
            photograph.interactions += _interactions(members, on_objects)
        except InputError as error:
            raise InputError(f"{photograph.place}, group {members[0].group}: {error}") from None
    return [photograph for photograph, _ in photographs]


def _is_person(shape: Shape) -> bool:
    return shape.box is not None and object_name(shape.label) == PERSON


def _interactions(members: list[Shape], on_objects: bool) -> list[Interaction]:
    shared = verbs_in(shape.label for shape in members if shape.box is None)
    people = [shape for shape in members if _is_person(shape)]
    things = [shape for shape in members if shape.box and not _is_person(shape)]
    if not people:
        raise InputError(f"it has no person. Label the one who acts {PERSON!r}.")
    if not things and len(people) == 2 and (people[0].verbs or people[1].verbs):
        pairs = [(a, b, (b if on_objects else a).verbs) for a, b in (people, people[::-1])]
    elif not things or min(len(people), len(things)) > 1:
        raise InputError(
            "it does not show who acts on what. Group one person with their objects, or one object "
            "with its people; between two people, give one the verb."
        )
    else:
        pairs = []
        for person in people:
            for thing in things:
                # Where one side has several boxes, each has its own verbs.
                verbs = [*person.verbs, *thing.verbs]
                if len(people) + len(things) > 2:
                    verbs = [*(person if len(people) > 1 else thing).verbs] or verbs
                pairs.append((person, thing, [*dict.fromkeys(verbs)] or shared or [""]))
    return [
        Interaction(verb, object_name(thing.label) if verb else thing.label, person.box, thing.box)
        for person, thing, verbs in pairs
        if person.box and thing.box
        for verb in verbs
    ]
