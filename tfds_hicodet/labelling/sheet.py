"""labels.csv: a row for each interaction, with the columns of predictions.csv."""

import numpy as np

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import MAX_BYTES, PathLike
from tfds_hicodet.labelling.photograph import (
    SPLIT_NAMES,
    Interaction,
    Photograph,
    object_name,
    verbs_in,
)
from tfds_hicodet.labelling.shapes import box_around
from tfds_hicodet.names import normalise

_TEXT = ("image", "verb", "object")
_CORNERS = ("h_x1", "h_y1", "h_x2", "h_y2", "o_x1", "o_y1", "o_x2", "o_y2")


def read(path: PathLike) -> list[Photograph]:
    from tfds_hicodet.spreadsheets import read_sheet  # PyArrow is slow to import

    sheet = read_sheet(
        path, _TEXT, _CORNERS, optional=["split"], short_rows=True, max_bytes=MAX_BYTES
    )
    corners = sheet.numbers(_CORNERS)
    if len(given := corners[~np.isnan(corners)]) and given.max() <= 1:
        raise InputError(f"{path} has no corner above 1. Give pixels, not fractions of the size.")
    has_splits = "split" in sheet.table.column_names
    splits = sheet.cells("split") if has_splits else [""] * len(corners)
    rows = zip(*map(sheet.cells, _TEXT), splits, corners.tolist(), strict=True)
    found: dict[str, dict[str | None, Photograph]] = {}
    for row, (image, verb, thing, written, numbers) in enumerate(rows):
        try:
            if not image:
                raise InputError("the image is empty. Name it in every row.")
            if "\N{REPLACEMENT CHARACTER}" in image + verb + thing:
                raise InputError("a name is not UTF-8. Save the file as UTF-8 CSV.")
            if (split := normalise(written) or None) and split not in SPLIT_NAMES:
                raise InputError(f"the split is {written[:40]!r}. Write train or test.")
            interactions = _interactions(verb, thing, numbers)
        except InputError as error:
            raise sheet.error(row, str(error)) from None
        # One name may stand for a file in each split's folder; an empty split repeats the last.
        own = found.setdefault(image, {})
        split = split or next(reversed(own), None)
        place = f"{path}, row {sheet.lines[row]}"
        photograph = own.pop(split, None) or own.pop(None, None) or Photograph(image, place)
        own[split], photograph.split = photograph, split
        photograph.interactions += interactions
    return [photograph for own in found.values() for photograph in own.values()]


def _interactions(verb: str, thing: str, numbers: list[float]) -> list[Interaction]:
    verbs = verbs_in(verb)
    filled = [bool(verbs), bool(thing), *(number == number for number in numbers)]
    if not any(filled):
        return []
    if not all(filled):
        raise InputError(
            f"{(*_TEXT[1:], *_CORNERS)[filled.index(False)]} is empty. Fill it in, or leave only "
            "the image, for a photograph without interactions."
        )
    boxes = []
    for x1, y1, x2, y2 in numbers[:4], numbers[4:]:
        if x2 <= x1 or y2 <= y1:
            raise InputError("a box ends before it starts. Give corners x1, y1, x2, y2, not sizes.")
        boxes.append(box_around([(x1, y1), (x2, y2)]))
    return [Interaction(verb, object_name(thing), *boxes) for verb in verbs]
