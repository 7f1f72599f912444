"""Scored human-object pairs, in memory and as predictions.csv."""

from __future__ import annotations

import functools
import io
import pathlib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from rbpasta_jax.evaluation.ppdm_json import read_ppdm_json
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, write_atomically
from tfds_hicodet.lookup import ClassLookup, ImageLookup
from tfds_hicodet.spreadsheets import Sheet, read_sheet, text_cell

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from jaxtyping import Float, Int

    from tfds_hicodet.vocabulary import Vocabulary

NAME_COLUMNS = ("image", "verb", "object")
HUMAN_COLUMNS = ("h_x1", "h_y1", "h_x2", "h_y2")
OBJECT_COLUMNS = ("o_x1", "o_y1", "o_x2", "o_y2")
NUMBER_COLUMNS = ("score", *HUMAN_COLUMNS, *OBJECT_COLUMNS)
_ROWS_AT_ONCE = 1 << 16


def _row_error(row: int, problem: str) -> InputError:
    return InputError(f"prediction {row}: {problem}")


class Predictions(NamedTuple):
    images: Int[np.ndarray, " rows"]  # indices into the truth's image names
    classes: Int[np.ndarray, " rows"]
    scores: Float[np.ndarray, " rows"]
    human_boxes: Float[np.ndarray, "rows 4"]
    object_boxes: Float[np.ndarray, "rows 4"]  # NaN where an answer has none

    @classmethod
    def concatenate(cls, batches: Iterable[Predictions]) -> Predictions:
        ids, boxes = np.empty(0, np.int32), np.empty((0, 4), np.float32)
        empty = cls(ids, ids, np.empty(0, np.float32), boxes, boxes)
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def check(
        self,
        image_count: int,
        class_count: int,
        error: Callable[[int, str], InputError] = _row_error,
    ) -> None:
        """Raises `error(row, problem)` for the first row that cannot be scored."""
        rows = (len(self.scores),)
        if (shapes := [array.shape for array in self]) != [rows] * 3 + [(*rows, 4)] * 2:
            raise InputError(f"predictions have shapes {shapes}, not 3 of (rows,), 2 of (rows, 4).")

        def require(valid: np.ndarray, problem: str) -> None:
            if not valid.all():
                raise error(int(np.nonzero(~valid)[0][0]), problem)

        for name, ids, count in (
            ("image", self.images, image_count),
            ("class", self.classes, class_count),
        ):
            require((ids >= 0) & (ids < count), f"the {name} is not an index below {count}.")
        remedy = "Correct or remove the row."
        require(np.isfinite(self.scores), f"the score is empty, NaN or infinite. {remedy}")
        require(np.isfinite(self.human_boxes), f"the human box is empty, NaN or infinite. {remedy}")
        if not (finite := np.isfinite(self.object_boxes)).all():
            require(
                finite | np.isnan(self.object_boxes).all(1, keepdims=True),
                "the object box is partly empty, or infinite. Give all four corners or none.",
            )
        for name, boxes in (("human", self.human_boxes), ("object", self.object_boxes)):
            require(
                ~((boxes[:, 0] > boxes[:, 2]) | (boxes[:, 1] > boxes[:, 3])),
                f"the {name} box ends before it starts. Give corners (x1, y1, x2, y2), not sizes.",
            )


def read_predictions(
    path: PathLike, image_names: Sequence[str], vocabulary: Vocabulary, open_classes: bool = False
) -> Predictions:
    """Reads predictions.csv, or PPDM / QPIC predictions from a .json or .json.gz file.

    With the annotations' `open_classes`, a known verb on a known object that no label has is left
    out: it has no test pair, so it counts in no mean.
    """
    return start_reading(path)(image_names, vocabulary, open_classes)


def start_reading(path: PathLike) -> Callable[[Sequence[str], Vocabulary, bool], Predictions]:
    """The part of `read_predictions` that can run while the annotations load. Returns the rest."""
    if pathlib.PurePath(path).name.lower().endswith((".json", ".json.gz")):
        return functools.partial(_from_json, path)
    return functools.partial(_from_sheet, read_sheet(path, NAME_COLUMNS, NUMBER_COLUMNS))


def _from_json(
    path: PathLike, image_names: Sequence[str], vocabulary: Vocabulary, open_classes: bool
) -> Predictions:
    fields, row_error = read_ppdm_json(path, image_names, vocabulary, open_classes)
    predictions = Predictions(*fields)
    predictions.check(len(image_names), len(vocabulary.classes), row_error)
    return predictions


def _from_sheet(
    sheet: Sheet, image_names: Sequence[str], vocabulary: Vocabulary, open_classes: bool
) -> Predictions:
    names, images = sheet.text("image")
    (verbs, verb_codes), (things, thing_codes) = sheet.text("verb"), sheet.text("object")
    find_image, find_class = ImageLookup(image_names), ClassLookup(vocabulary, open_classes)
    predictions = Predictions(
        _decode(sheet, images, lambda code: find_image(names[code])),
        _decode(
            sheet,
            verb_codes.astype(np.int64) * len(things) + thing_codes,
            lambda code: find_class(verbs[code // len(things)], things[code % len(things)]),
        ),
        sheet.numbers(["score"])[:, 0],
        sheet.numbers(HUMAN_COLUMNS),
        sheet.numbers(OBJECT_COLUMNS),
    )
    predictions.check(len(image_names), len(vocabulary.classes) + 1, sheet.error)
    labelled = predictions.classes < len(vocabulary.classes)
    return predictions if labelled.all() else Predictions(*(rows[labelled] for rows in predictions))


def _decode(
    sheet: Sheet, codes: Int[np.ndarray, " rows"], find: Callable[[int], int]
) -> Int[np.ndarray, " rows"]:
    """Calls `find` once for each distinct code, in the order of the file."""
    encoded = pa.array(codes).dictionary_encode()
    ids = np.empty(len(encoded.dictionary), np.int32)
    for index, code in enumerate(encoded.dictionary.to_pylist()):
        try:
            ids[index] = find(code)
        except InputError as error:
            raise sheet.error(int(np.argmax(codes == code)), str(error)) from None
    return ids[encoded.indices.to_numpy()]


def write_csv(
    path: PathLike, predictions: Predictions, image_names: Sequence[str], vocabulary: Vocabulary
) -> None:
    """Writes numbers in full, so that the file scores exactly as the arrays do."""
    import pyarrow.compute as pc

    def corner_cells(values: Float[np.ndarray, " rows"]) -> pa.Array:
        # A box repeats for every class and partner, so only distinct values are formatted.
        encoded = pa.array(values.astype(np.float64), mask=np.isnan(values)).dictionary_encode()
        return encoded.dictionary.cast(pa.string()).take(encoded.indices).fill_null("")

    predictions.check(len(image_names), len(vocabulary.classes))
    images = pa.array(["\n" + text_cell(name) for name in image_names], pa.string())
    classes = pa.array([",".join(map(text_cell, names)) for names in vocabulary.class_names])
    output = io.BytesIO()
    output.write(",".join(NAME_COLUMNS + NUMBER_COLUMNS).encode())
    for start in range(0, len(predictions.scores), _ROWS_AT_ONCE):
        block = Predictions(*(array[start : start + _ROWS_AT_ONCE] for array in predictions))
        lines = pc.binary_join_element_wise(
            images.take(block.images),
            classes.take(block.classes),
            pa.array(block.scores).cast(pa.string()),  # the shortest form keeps order and ties
            *map(corner_cells, [*block.human_boxes.T, *block.object_boxes.T]),
            ",",
        )
        output.write(
            pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
        )
    output.write(b"\n")
    write_atomically(path, output.getvalue())
