"""Draws one picture of a report."""

import base64
import io

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from rbpasta_jax.drawing.pictures import COLOURS, draw_pair
from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.stages.photograph import Photograph

_SIZE = np.array([560, 420])
_CONTEXT = 1.3  # times the boxes' extent
_LEAST_SHARE = 0.35  # of the photograph's sides: a closer view is a blur without its scene


def draw(photograph: Photograph, boxes: Float[np.ndarray, "4 4"], *, whole: bool) -> str:
    """A JPEG in base 64. The boxes are a person and an object, then two that are drawn in white.

    Any may be NaN. Unless the picture is `whole`, it shows the boxes with their surroundings.
    """
    source = Image.fromarray(photograph.pixels)
    size = np.array(source.size)
    corners = (boxes / photograph.zoom).reshape(-1, 2).clip(0, size)
    low, high = (0 * size, size) if whole else (np.nanmin(corners, 0), np.nanmax(corners, 0))
    extent = np.maximum(_CONTEXT * (high - low), _LEAST_SHARE * size)
    span = np.minimum((extent / _SIZE).max() * _SIZE, size)
    origin = np.clip((low + high - span) / 2, 0, size - span)
    zoom = (_SIZE / span).min()
    window = (*origin, *np.minimum(origin + span, size))
    picture = source.resize(np.maximum(span * zoom, 1).round().astype(int).tolist(), box=window)
    human, thing, *labelled = ((corners - origin) * zoom).reshape(-1, 4)
    pen = ImageDraw.Draw(picture)

    def frame(box: Float[np.ndarray, " 4"], colour: str, width: int) -> None:
        if is_given(box):
            pen.rectangle(box.tolist(), outline="black", width=width + 1)
            pen.rectangle(box.tolist(), outline=colour, width=width)

    for box in labelled:
        frame(box, "white", 2)
    if is_given(thing):
        draw_pair(pen, human, thing, *COLOURS[:2])
    else:
        frame(human, COLOURS[0], 4)
    picture.save(output := io.BytesIO(), "JPEG", quality=65, optimize=True)
    return base64.b64encode(output.getvalue()).decode()
