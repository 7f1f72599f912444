"""Turns CVAT's and labelme's groups of shapes into interactions."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import verbs
from tfds_hicodet.labelling.photograph import Photograph
from tfds_hicodet.labelling.shapes import Shape, joined
from tfds_hicodet.vocabulary import PERSON

_PIECES = "polygons with one label in one group are pieces of one thing"


class _Group(NamedTuple):
    photograph: Photograph
    members: list[Shape]

    @property
    def place(self) -> str:
        return f"{self.photograph.place}, group {self.members[0].group}"


def add_interactions(photographs: Sequence[tuple[Photograph, list[Shape]]]) -> list[str]:
    """Returns notes for the audit."""
    groups, alone = list[_Group](), list[_Group]()
    for photograph, shapes in photographs:
        own = collections.defaultdict(list)
        for shape in shapes:
            own[shape if shape.group is None else shape.group].append(shape)
        for members in own.values():
            is_group = sum(bool(shape.box) for shape in members) > 1
            (groups if is_group else alone).append(_Group(photograph, members))
    way, notes = verbs.one_way((group.place, shape) for group in groups for shape in group.members)
    # For each shape with a verb between a person and an object, whether it is the object.
    on_objects = {
        shape.name != PERSON
        for _, members in groups
        if {shape.name == PERSON for shape in members if shape.box} == {True, False}
        for shape in members
        if shape.box and shape.verbs.get(way)
    }
    in_pieces = 0
    for group in groups:
        try:
            boxes = _whole_things(group.members, way)
            in_pieces += len(boxes) < sum(bool(shape.box) for shape in group.members)
            if len(boxes) == 1:
                alone.append(group._replace(members=boxes))
            else:
                links = _links(boxes, group.members, way, on_objects)
                group.photograph.interactions += verbs.interactions(links, way)
        except InputError as error:
            raise InputError(f"{group.place}: {error}") from None
    for photograph, members in alone:
        photograph.unused_boxes += sum(bool(shape.box) for shape in members)
    if in_pieces:
        notes.append(f"{_PIECES}, and are joined in {in_pieces:,} groups.")
    if lost := [one.place for one, members in alone for shape in members if shape.verbs.get(way)]:
        notes.append(
            f"{len(lost):,} shapes have a verb, but no group joins them to a person and an object, "
            f"so it is not read. The first is in {lost[0]}."
        )
    return notes


def _whole_things(members: Sequence[Shape], way: str) -> list[Shape]:
    boxes = [shape for shape in members if shape.kind == "box"]
    outlines = collections.defaultdict(list)
    for shape in members:
        if shape.kind == "outline":
            outlines[shape.name].append(shape)
        elif shape.kind == "other" and shape.verbs.get(way):
            raise InputError(f"{shape.name!r} has a verb but no box. Draw it as a rectangle.")
    boxed = {shape.name for shape in boxes}
    for name, pieces in outlines.items():
        stated = {frozenset(own) for piece in pieces if (own := piece.verbs.get(way))}
        is_alone = name == PERSON and not boxes and len(outlines) == 1
        if name in boxed or len(stated) > 1 or (stated and is_alone):
            raise InputError(
                f"it is not clear whether it has one {name!r} or several, since {_PIECES}. Draw "
                "several as rectangles, or give each a group of its own."
            )
    return boxes + [joined(pieces) for pieces in outlines.values()]


def _links(
    boxes: Sequence[Shape], members: Sequence[Shape], way: str, on_objects: set[bool]
) -> list[verbs.Link]:
    people = [shape for shape in boxes if shape.name == PERSON]
    things = [shape for shape in boxes if shape.name != PERSON]
    if not people:
        raise InputError(f"it has no person. Label the one who acts {PERSON!r}.")
    if things and min(len(people), len(things)) == 1:
        marks = [shape for shape in members if shape.kind == "mark"]
        shared = [joined(marks)] if marks else []
        return [verbs.Link(one, thing, [one, thing, *shared]) for one in people for thing in things]
    if things or len(people) > 2 or not any(person.verbs.get(way) for person in people):
        raise InputError(
            "it does not show who acts on what. Group one person with their objects, or one object "
            "with its people; between two people, give one the verb."
        )
    if len(on_objects) > 1:
        raise InputError(
            "it does not show which of two people acts, since other groups have verbs on people "
            "and on objects. Put every verb on the one who acts, or every verb on what is acted on."
        )
    ends = [(a, b, b if True in on_objects else a) for a, b in (people, people[::-1])]
    return [verbs.Link(a, b, [carrier]) for a, b, carrier in ends if carrier.verbs.get(way)]
