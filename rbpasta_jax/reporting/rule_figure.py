"""Rule tables as heat maps."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.phrases import spelt

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from jaxtyping import Float

    from tfds_hicodet.vocabulary import Vocabulary

FORMATS = ("svg", "png", "pdf")
MAX_ROWS = 5_000  # classes times tables
_CLASSES_A_STRIP = 81
_CELL_INCHES = 0.135
_LETTER_INCHES = 0.058
_LABEL_LETTERS = 40
_STYLE: Any = {
    "font.size": 7,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rules",
}


def rule_figure(
    tables: Mapping[str, Float[np.ndarray, "classes parts"]],
    vocabulary: Vocabulary,
    *,
    classes: Sequence[int] | None = None,
    image_format: str = "svg",
) -> bytes:
    """Draws parts against classes, with the titled tables one above another.

    By default the classes are those with a rule in any table, or all if none has one.
    """
    if classes is None:
        ruled = np.any([has_rule(table) for table in tables.values()], axis=0)
        classes = np.flatnonzero(ruled | ~ruled.any()).tolist()
    if len(classes) * len(tables) > MAX_ROWS:
        raise InputError(f"a figure holds at most {MAX_ROWS:,} rules. Choose classes with --class.")
    names = [spelt(*pair).replace("_", " ")[:_LABEL_LETTERS] for pair in vocabulary.class_names]
    strips = np.array_split(np.array(classes), math.ceil(len(classes) / _CLASSES_A_STRIP))
    label_heights = [max(len(names[i]) for i in strip) * _LETTER_INCHES + 0.1 for strip in strips]

    # Placed in inches from the top, so that cells are square whatever the number of classes.
    margin, title_height, map_height = 0.8, 0.25, len(PARTS) * _CELL_INCHES
    map_width = len(strips[0]) * _CELL_INCHES
    width = max(map_width, 1.5) + 2 * margin
    height = len(strips) * len(tables) * (title_height + map_height) + sum(label_heights)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(width, height))

        def panel(left: float, top: float, inches: float) -> matplotlib.axes.Axes:
            bottom = 1 - (top + map_height) / height
            return figure.add_axes((left / width, bottom, inches / width, map_height / height))

        top = 0.0
        for strip, label_height in zip(strips, label_heights, strict=True):
            for title, table in tables.items():
                axes = panel(margin, top + title_height, len(strip) * _CELL_INCHES)
                image = axes.imshow(
                    table[strip].T, cmap="Blues", vmin=0, vmax=1, interpolation="none"
                )
                axes.set_title(title, loc="left", fontsize=8, fontweight="bold", pad=3)
                axes.set_yticks(range(len(PARTS)), [part.replace("_", " ") for part in PARTS])
                axes.set_xticks([])
                axes.tick_params(length=0)
                top += title_height + map_height
            axes.set_xticks(range(len(strip)), [names[index] for index in strip], rotation=90)
            top += label_height
        figure.colorbar(image, panel(margin + map_width + 0.12, title_height, 0.1), label="weight")
        output = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
        figure.savefig(output, format=image_format, dpi=130, metadata=undated)
    return output.getvalue()
