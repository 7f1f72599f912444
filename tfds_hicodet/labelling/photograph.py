"""What every reader here gives: one labelled photograph."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.formats.columns import MAX_VALUE
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import PERSON

Box = tuple[float, float, float, float]

# Validation photographs are drawn from the training split.
SPLIT_NAMES = dict.fromkeys(
    ("train", "training", "trainval", "val", "valid", "validation"), "train"
)
SPLIT_NAMES |= dict.fromkeys(("test", "testing"), "test")
_PEOPLE = ("human", "people")
_NO_VERB = ("", "none", "n/a", "undefined")


class Interaction(NamedTuple):
    verb: str  # empty where the labels give none
    object: str
    human_box: Box
    object_box: Box


class Shape(NamedTuple):
    label: str
    box: Box | None  # None for a tag or a line, whose label is a verb
    verbs: Sequence[str] = ()
    group: object = None


@dataclasses.dataclass
class Photograph:
    path: str  # as the labels give it
    place: str  # where they do, for messages
    size: tuple[int, int] = (0, 0)  # zeros if they do not say
    split: str | None = None
    interactions: list[Interaction] = dataclasses.field(default_factory=list)
    unused_boxes: int = 0
    upload_name: str | None = None  # what the file was called before a tool renamed it


def object_name(label: str) -> str:
    if not (name := normalise(label)):
        raise InputError("a box has no label. Give it the name of its object.")
    return PERSON if name in _PEOPLE else name


def verbs_in(texts: Iterable[str]) -> list[str]:
    """A text may list several."""
    names = (normalise(verb.strip(". ")) for text in texts for verb in re.split(r"[,;|\n]", text))
    return [name for name in dict.fromkeys(names) if name not in _NO_VERB]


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


def corners(x1: float, y1: float, x2: float, y2: float) -> list[tuple[float, float]]:
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def size_of(width: float | str | None, height: float | str | None) -> tuple[int, int]:
    size = round(float(width or 0)), round(float(height or 0))
    if not 0 <= min(size) <= max(size) < MAX_VALUE:
        raise InputError(f"the size {width}x{height} is no photograph's. Correct it.")
    return size


@contextlib.contextmanager
def reading(place: str, tool: str) -> Iterator[None]:
    """Names `place` in any error, and turns a broken structure into one."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{place} is not as {tool} writes it ({problem}). Export it again."
        ) from None
