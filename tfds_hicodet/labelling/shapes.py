"""What is drawn in a labelling tool, as upright boxes."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Literal

from tfds_hicodet.errors import InputError
from tfds_hicodet.formats.columns import MAX_VALUE

Box = tuple[float, ...]  # x1, y1, x2, y2
NO_BOX: Box = ()
# An outline is a polygon or a mask, and a mark is a tag, a line or a relation.
Kind = Literal["box", "outline", "mark", "other"]


@dataclasses.dataclass(eq=False, slots=True)
class Shape:
    kind: Kind
    name: str  # of its object
    box: Box
    verbs: dict[str, list[str]]  # by the way in which it carries them
    group: int | None = None


def box_around(
    points: Iterable[Sequence[float]], degrees: float = 0, pivot: Sequence[float] = (0, 0)
) -> Box:
    """The upright box around points turned clockwise, to the hundredth of a pixel that CVAT has."""
    turned = [complex(float(x), float(y)) for x, y in points]
    if degrees:
        centre, turn = complex(*pivot), math.e ** (1j * math.radians(degrees))
        turned = [centre + (point - centre) * turn for point in turned]
    if not all(abs(point) < MAX_VALUE for point in turned):
        raise InputError("a box has a corner that is no finite number. Correct it.")
    xs, ys = [round(p.real, 2) + 0.0 for p in turned], [round(p.imag, 2) + 0.0 for p in turned]
    return min(xs), min(ys), max(xs), max(ys)


def box_around_ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return box_around([(x - across, y - down), (x + across, y + down)])


def corners(x1: float, y1: float, x2: float, y2: float) -> list[tuple[float, float]]:
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def joined(pieces: Sequence[Shape]) -> Shape:
    """One shape for several, with the box around them all and the verbs of them all."""
    points = [point for piece in pieces if piece.box for point in corners(*piece.box)]
    verbs: dict[str, dict[str, None]] = {}
    for piece in pieces:
        for way, own in piece.verbs.items():
            verbs.setdefault(way, {}).update(dict.fromkeys(own))
    return dataclasses.replace(
        pieces[0],
        box=box_around(points) if points else NO_BOX,
        verbs={way: list(own) for way, own in verbs.items()},
    )
