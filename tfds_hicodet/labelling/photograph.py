"""What every reader here gives: one labelled photograph."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tfds_hicodet.errors import InputError
from tfds_hicodet.formats.columns import MAX_VALUE
from tfds_hicodet.labelling.shapes import NO_BOX, Box
from tfds_hicodet.names import normalise
from tfds_hicodet.phrases import read_phrase
from tfds_hicodet.vocabulary import PERSON

# Validation photographs are drawn from the training split.
SPLIT_NAMES = dict.fromkeys(
    ("train", "training", "trainval", "val", "valid", "validation"), "train"
)
SPLIT_NAMES |= dict.fromkeys(("test", "testing"), "test")
NONE = "none"  # the folder, phrase or tag of a photograph that shows none of the classes
BLANKS = ("", NONE, "n/a", "undefined", "unknown", "no_action", "no_activity", "no_verb")
SUFFIXES = frozenset(
    """.apng .avif .bmp .gif .heic .heif .hif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff
    .webp""".split()  # noqa: SIM905
)
_PEOPLE = ("human", "people")
# As a class, each would be trained and reported as something that people do.
_NO_ACTIONS = frozenset(
    """background misc negative negatives nothing other others unlabeled unlabelled unsorted
    """.split()  # noqa: SIM905
)


class Interaction(NamedTuple):
    verb: str
    object: str
    human_box: Box = NO_BOX
    object_box: Box = NO_BOX


@dataclasses.dataclass
class Photograph:
    path: str  # as the labels give it
    place: str  # where they do, for messages
    size: tuple[int, int] = (0, 0)  # zeros if they do not say
    split: str | None = None  # one of SPLIT_NAMES
    interactions: list[Interaction] = dataclasses.field(default_factory=list)
    shows_none: bool = False  # whether its folder or phrase is NONE
    unused_boxes: int = 0
    upload_name: str | None = None  # what the file was called before a tool renamed it
    subset: str = ""  # a folder before `path`, if the photographs were exported with the labels
    file: str | None = None  # where it was found


def is_photograph(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def split_in(names: Iterable[str]) -> str | None:
    """The first that one of these names, or folders, stands for."""
    return next(filter(None, (SPLIT_NAMES.get(name.strip().lower()) for name in names)), None)


def object_name(label: str) -> str:
    if not (name := normalise(label)):
        raise InputError("a box has no label. Give it the name of its object.")
    return PERSON if name in _PEOPLE else name


def verbs_in(texts: str | Iterable[str]) -> list[str]:
    """A text may list several."""
    text = texts if isinstance(texts, str) else ",".join(texts)
    names = (normalise(verb.strip(". ")) for verb in re.split(r"[,;|\n]", text))
    return [name for name in dict.fromkeys(names) if name not in BLANKS]


def class_in(phrase: str, classes: Collection[tuple[str, str]] = ()) -> tuple[str, str] | None:
    """The verb and object of a folder's name or a row's phrase, unless that is NONE."""
    if (name := normalise(phrase)) == NONE:
        return None
    if name in _NO_ACTIONS or name in BLANKS:
        raise InputError(
            f"{phrase!r} is no action. Write {NONE!r} for photographs that show none of the "
            "phrases, and leave out those that nobody has checked."
        )
    return read_phrase(phrase, classes).names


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
    except RecursionError:
        raise InputError(f"{place} is nested too deeply. Export it again from {tool}.") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{place} is not as {tool} writes it ({problem}). Export it again."
        ) from None
