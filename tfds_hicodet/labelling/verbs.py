"""Settles the one way in which an export carries its verbs, and the verbs of each pair."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.photograph import Interaction, verbs_in
from tfds_hicodet.labelling.shapes import Shape
from tfds_hicodet.names import normalise

RELATIONS = "the labels of relations"
MARKS = "the labels of tags and lines"
_FIELD = "the field {!r}".format
_DECISIVE = (RELATIONS, _FIELD("verb"))  # which can be there for nothing else
_VERB_FIELDS = ("verb", "action", "interaction", "relation", "predicate", "activity")
_NOT_VERBS = {"occluded", "truncated", "difficult", "crowd", "iscrowd", "is_crowd", "blurred"}
_LONGEST_TYPED_VERB = 3  # words, as in "get out of"


class Link(NamedTuple):
    """A person and what they act on."""

    person: Shape
    thing: Shape
    carriers: Sequence[Shape]  # those whose verbs may be this pair's


def field(name: str) -> str:
    """The way of an attribute or a control. `verb_1` and `verb_2` are one."""
    return _FIELD(_stem(name) if _stem(name) in _VERB_FIELDS else name)


def in_attributes(attributes: Mapping[str, Any]) -> dict[str, list[str]]:
    """The values of those with a name like `verb`, even empty; and the names of ticked ones."""
    found: dict[str, list[str]] = {}
    for name, value in attributes.items():
        is_field, state = _stem(name) in _VERB_FIELDS, str(value).lower()
        if is_field and state not in ("true", "false"):
            found.setdefault(field(name), []).extend(verbs_in(value or ""))
        elif not is_field and state == "true" and (own := in_ticks(name)):
            found.setdefault("checkboxes or flags", []).extend(own)
    return found


def in_ticks(names: str | Iterable[str]) -> list[str]:
    return [verb for verb in verbs_in(names) if verb not in _NOT_VERBS]


def in_free_text(texts: str | Iterable[str]) -> list[str]:
    """None from a remark, or from the score that an AI tool keeps there."""
    found = verbs_in(texts)
    is_remark = any(
        verb.count("_") >= _LONGEST_TYPED_VERB or re.search(r'[\d{}\[\]():="?!]', verb)
        for verb in found
    )
    return [] if is_remark else found


def one_way(shapes: Iterable[tuple[str, Shape]]) -> tuple[str, list[str]]:
    """The way for all these shapes, each given with its place; and notes for the audit."""
    examples: dict[str, str] = {}
    for place, shape in shapes:
        for way, own in shape.verbs.items():
            if way not in examples or (own and examples[way].startswith("empty")):
                examples[way] = f"{_quoted(own) if own else 'empty'} in {place}"
    if not examples:
        return "", []
    decisive = [way for way in _DECISIVE if way in examples]
    if not decisive and len(examples) > 1:
        first, second, *_ = (f"{way} ({example})" for way, example in examples.items())
        raise InputError(
            f"it is not clear which holds the verbs: {first}, or {second}. Give every verb in one "
            "way and clear the other, or name the right field 'verb'."
        )
    way = (decisive or [*examples])[0]
    others = "".join(f", not from {other}" for other in examples if other != way)
    return way, [f"the verbs are read from {way}{others}."]


def interactions(links: Sequence[Link], way: str) -> list[Interaction]:
    """Of links that may share their carriers."""
    uses = collections.Counter(carrier for link in links for carrier in link.carriers)
    found = []
    for person, thing, carriers in links:
        if not (stated := {one: own for one in carriers if (own := one.verbs.get(way))}):
            where = f" in {way}, where this export has its verbs" if way else ""
            raise InputError(
                f"the interaction with {thing.name!r} has no verb{where}. Give it one in an "
                "attribute 'verb', a flag, a description or a relation's label; see docs/labels.md."
            )
        verbs, *others = stated.values()
        for other in (other for other in others if {*other} != {*verbs}):
            raise InputError(
                f"the interaction with {thing.name!r} has both {_quoted(verbs)} and "
                f"{_quoted(other)} in {way}, and it is not clear which is its verb. Keep its verbs "
                "on one shape, and clear the other or make its default 'none'."
            )
        if len({*verbs}) > 1 and min(uses[carrier] for carrier in stated) > 1:
            raise InputError(
                f"{_quoted(verbs)} are given to several pairs at once, which does not show who "
                "acts on what. Give each pair its own verbs."
            )
        if any(x1 >= x2 or y1 >= y2 for x1, y1, x2, y2 in (person.box, thing.box)):
            raise InputError("a box has no area. Draw it again.")
        found += [Interaction(v, thing.name, person.box, thing.box) for v in dict.fromkeys(verbs)]
    return found


def _stem(name: str) -> str:
    return normalise(name).rstrip("_0123456789").removesuffix("s")


def _quoted(verbs: Sequence[str]) -> str:
    return repr(", ".join(verbs)[:100])
