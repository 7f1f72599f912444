"""labels.csv: a row for each interaction, with a phrase or with the columns of predictions.csv."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from typing import TYPE_CHECKING

import numpy as np

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import MAX_BYTES, PathLike
from tfds_hicodet.labelling.photograph import (
    NONE,
    SPLIT_NAMES,
    Interaction,
    Photograph,
    class_in,
    object_name,
    verbs_in,
)
from tfds_hicodet.labelling.shapes import NO_BOX, Box, box_around
from tfds_hicodet.names import normalise
from tfds_hicodet.phrases import spelt
from tfds_hicodet.vocabulary import NO_OBJECT

if TYPE_CHECKING:
    from tfds_hicodet.spreadsheets import Sheet

_TEXT = ("image", "verb", "object", "phrase", "split")
_HUMAN, _OBJECT = ("h_x1", "h_y1", "h_x2", "h_y2"), ("o_x1", "o_y1", "o_x2", "o_y2")
_CORNERS = _HUMAN + _OBJECT
_LIKE_A_CORNER = r".*[xy]_?(1|2|min|max)|[xy]|(.*_)?b?box(_.*)?"

_Class = tuple[str, str]


def read(path: PathLike) -> list[Photograph]:
    sheet = _read_sheet(path)
    count, columns = len(sheet.lines), sheet.table.column_names
    corners = np.column_stack(
        [sheet.numbers([name]) if name in columns else np.full(count, np.nan) for name in _CORNERS]
    )
    if len(given := corners[~np.isnan(corners)]) and given.max() <= 1:
        raise InputError(f"{path} has no corner above 1. Give pixels, not fractions of the size.")
    cells = [sheet.cells(name) if name in columns else [""] * count for name in _TEXT]
    stated = {(normalise(v), normalise(o)) for v, o in {*zip(cells[1], cells[2], strict=True)} if v}
    read_phrase = functools.cache(lambda phrase: class_in(phrase, stated))
    found: dict[str, dict[str | None, Photograph]] = {}
    for row, (image, verb, thing, phrase, written) in enumerate(zip(*cells, strict=True)):
        try:
            if not image:
                raise InputError("the image is empty. Name it in every row.")
            if "\N{REPLACEMENT CHARACTER}" in image + verb + thing + phrase:
                raise InputError("a name is not UTF-8. Save the file as UTF-8 CSV.")
            if (split := normalise(written) or None) and split not in SPLIT_NAMES:
                raise InputError(f"the split is {written[:40]!r}. Write train or test.")
            classes = _classes(verb, thing)
            if phrase:
                classes = _agreed(classes, phrase, read_phrase(phrase))
            interactions = _interactions(classes, corners[row].tolist())
        except InputError as error:
            raise sheet.error(row, str(error)) from None
        # One name may stand for a file in each split's folder; an empty split repeats the last.
        own = found.setdefault(image, {})
        split = split or next(reversed(own), None)
        place = f"{path}, row {sheet.lines[row]}"
        photograph = own.pop(split, None) or own.pop(None, None) or Photograph(image, place)
        own[split], photograph.split = photograph, split
        photograph.interactions += interactions
        photograph.shows_none |= bool(phrase) and not classes
    return [photograph for own in found.values() for photograph in own.values()]


def _read_sheet(path: PathLike) -> Sheet:
    from tfds_hicodet import spreadsheets  # PyArrow is slow to import

    for required in ("image", "verb", "object"), ("image", "phrase"):
        with contextlib.suppress(spreadsheets.MissingColumn):
            sheet = spreadsheets.read_sheet(
                path,
                required,
                (),
                optional=[name for name in _TEXT if name not in required],
                optional_numbers=_CORNERS,
                short_rows=True,
                max_bytes=MAX_BYTES,
            )
            break
    else:
        raise InputError(
            f"{path} has no header row with 'image' and 'phrase', or with 'image', 'verb' and "
            "'object'. Save it as UTF-8 CSV that starts with image,phrase"
        )
    # Boxes under other names must not pass for labels without boxes.
    missing = [name for name in _CORNERS if name not in sheet.header]
    strange = [n for n in sheet.header if n not in _CORNERS and re.fullmatch(_LIKE_A_CORNER, n)]
    if missing and (strange or tuple(missing) not in (_CORNERS, _OBJECT)):
        has = f" (it has {strange[0]!r})" if strange else ""
        raise InputError(
            f"{path} has no {missing[0]!r} column{has}. Boxes need {','.join(_CORNERS)}"
        )
    return sheet


def _classes(verb: str, thing: str) -> list[_Class]:
    if not (verbs := verbs_in(verb)) and thing:
        raise InputError("verb is empty. Fill it in, or clear the object too.")
    return [(own, object_name(thing) if thing else NO_OBJECT) for own in verbs]


def _agreed(classes: list[_Class], phrase: str, names: _Class | None) -> list[_Class]:
    """Someone who corrects predictions.csv may change the verb or the phrase, and not the other."""
    if not classes:
        return [names] if names else []
    if not names or _classes(*names) != classes:
        raise InputError(
            f"the phrase is {phrase!r}, but the verb and object are {spelt(*classes[-1])!r}. "
            "Correct or clear the wrong one, or delete its column."
        )
    return classes


def _interactions(classes: list[_Class], corners: list[float]) -> list[Interaction]:
    human, thing = _box(corners[:4], _HUMAN), _box(corners[4:], _OBJECT)
    if thing and not human:
        raise InputError("h_x1 is empty. Give the person's box, or clear the object's too.")
    if human and not classes:
        raise InputError(
            f"verb is empty, or the phrase is {NONE!r}. Say what the person does, or clear the "
            "corners, for a photograph without interactions."
        )
    if thing and classes[0][1] == NO_OBJECT:
        raise InputError("the object has a box but no name. Name it, or clear its corners.")
    return [Interaction(*names, human, thing) for names in classes]


def _box(corners: list[float], columns: tuple[str, ...]) -> Box:
    if all(empty := [*map(math.isnan, corners)]):
        return NO_BOX
    if any(empty):
        raise InputError(f"{columns[empty.index(True)]} is empty. Give all four corners, or none.")
    x1, y1, x2, y2 = corners
    if x2 <= x1 or y2 <= y1:
        raise InputError("a box ends before it starts. Give corners x1, y1, x2, y2, not sizes.")
    return box_around([(x1, y1), (x2, y2)])
