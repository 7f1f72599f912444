"""Writes the detections.mat that the official toolkit reads with format = 'all'."""

import struct
import zlib

import numpy as np

from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, write_atomically

MAX_ROWS = 12_000_000  # a version 5 MAT-file holds at most 2 GB in a variable
_HEADER = b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM"
_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _COMPRESSED = 1, 5, 6, 9, 14, 15
_CELL_CLASS, _DOUBLE_CLASS = 1, 6


def write_mat(path: PathLike, predictions: Predictions, truth: Truth) -> None:
    """`all_boxes{class, image}` has a row for each pair: 0-based inclusive boxes and a score."""
    shape = len(truth.vocabulary.classes), len(truth.image_names)
    if truth.image_names[0].startswith("HICO_test") and shape[1] != hico.IMAGES["test"]:
        raise InputError(
            f"the toolkit numbers all {hico.IMAGES['test']:,} test images, and the annotations "
            f"list {shape[1]:,}. Give complete annotations, or add --image-labels anno.mat."
        )
    if len(predictions.scores) > MAX_ROWS:
        raise InputError(f"a .mat file holds at most {MAX_ROWS:,} predictions. Keep the best.")
    boxed = is_given(predictions.object_boxes)  # the toolkit would count the others as wrong
    predictions = Predictions(*(field[boxed] for field in predictions))
    inclusive = np.array([0, 0, 1, 1], np.float64)
    boxes = predictions.human_boxes - inclusive, predictions.object_boxes - inclusive
    keys = np.ravel_multi_index((predictions.classes, predictions.images), shape, order="F")
    order = np.argsort(keys, kind="stable")
    rows = np.column_stack([*boxes, predictions.scores])[order]
    filled, starts = np.unique(keys[order], return_index=True)
    # SciPy takes minutes over HICO-DET's 5.8 million cells; here the empty ones share their bytes.
    cells = [_doubles(np.empty((0, 0)))] * (shape[0] * shape[1])
    for key, block in zip(filled, np.split(rows, starts)[1:], strict=True):
        cells[key] = _doubles(block)
    packed = zlib.compress(_matrix(_CELL_CLASS, shape, b"all_boxes", b"".join(cells)), level=1)
    write_atomically(path, _HEADER + struct.pack("<II", _COMPRESSED, len(packed)) + packed)


def _doubles(block: np.ndarray) -> bytes:
    values = _element(_DOUBLE, block.astype("<f8").tobytes(order="F"))
    return _matrix(_DOUBLE_CLASS, block.shape, b"", values)


def _matrix(matlab_class: int, shape: tuple[int, ...], name: bytes, content: bytes) -> bytes:
    flags = _element(_UINT32, struct.pack("<II", matlab_class, 0))
    sizes = _element(_INT32, struct.pack("<ii", *shape))
    return _element(_MATRIX, flags + sizes + _element(_INT8, name) + content)


def _element(kind: int, data: bytes) -> bytes:
    return b"".join([struct.pack("<II", kind, len(data)), data, bytes(-len(data) % 8)])
