"""Geometry of (x1, y1, x2, y2) boxes. Leading axes broadcast."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float


def given(boxes: Float[np.ndarray, "rows 4"]) -> Float[np.ndarray, "given 4"]:
    """Without the rows of NaN, which stand for a box that the labels do not give."""
    return boxes[~np.isnan(boxes[:, 0])]


def area(boxes: Float[np.ndarray, "... 4"]) -> Float[np.ndarray, "..."]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(
    a: Float[np.ndarray, "... 4"], b: Float[np.ndarray, "... 4"]
) -> Float[np.ndarray, "..."]:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: Float[np.ndarray, "... 4"], b: Float[np.ndarray, "... 4"]) -> Float[np.ndarray, "..."]:
    shared = intersection(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)


def enclosing(
    a: Float[np.ndarray, "... 4"], b: Float[np.ndarray, "... 4"]
) -> Float[np.ndarray, "... 4"]:
    return np.concatenate([np.minimum(a, b)[..., :2], np.maximum(a, b)[..., 2:]], axis=-1)
