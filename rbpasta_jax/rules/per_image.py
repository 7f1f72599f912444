"""Rules for single training pictures. They supervise attention and never reach scoring."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rbpasta_jax.rules.table import MAX_BYTES, read_weights, refuse_duplicates
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.lookup import ClassLookup, ImageLookup
from tfds_hicodet.spreadsheets import read_sheet

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jaxtyping import Float

    from tfds_hicodet.files import PathLike
    from tfds_hicodet.vocabulary import Vocabulary

NAME_COLUMNS = ("image", "verb", "object")


def load_image_rules(
    path: PathLike, vocabulary: Vocabulary, training_image_names: Iterable[str]
) -> dict[tuple[str, int], Float[np.ndarray, " parts"]]:
    """The weights for each (image name, class id). Rows whose weights are blank are skipped."""
    sheet = read_sheet(path, NAME_COLUMNS, PARTS, max_bytes=MAX_BYTES)
    weights = read_weights(sheet).astype(np.float32)
    images, class_names = list(training_image_names), vocabulary.class_names
    find_image, find_class = ImageLookup(images, "a training image"), ClassLookup(vocabulary)
    keys = []
    for row, (image, verb, thing) in enumerate(zip(*map(sheet.cells, NAME_COLUMNS), strict=True)):
        try:
            keys.append((images[find_image(image)], find_class(verb, thing)))
        except InputError as error:
            raise sheet.error(row, str(error)) from None
    refuse_duplicates(sheet, [(image, *class_names[index]) for image, index in keys])
    return {key: row for key, row in zip(keys, weights, strict=True) if not np.isnan(row[0])}
