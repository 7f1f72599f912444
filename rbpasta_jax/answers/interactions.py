"""What the predictor gives. Imports no JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import orjson
from PIL import Image

from rbpasta_jax.answers import conversions, notebook
from rbpasta_jax.stages.photograph import Photograph

TOP = 20

Box = tuple[float, float, float, float]


@dataclasses.dataclass(frozen=True)
class Interaction:
    verb: str
    object: str  # empty for an action without one
    score: float
    human_box: Box
    object_box: Box | None  # None where the object was not found
    phrase: str  # as it was typed
    person: int  # the person's number within the photograph, from 0
    attention: dict[str, float] = dataclasses.field(repr=False)  # by part, before the rule
    rule: dict[str, float] = dataclasses.field(repr=False)  # by part; it multiplies the attention
    part_boxes: dict[str, Box] = dataclasses.field(repr=False)  # of the parts that a pose placed
    part_states: dict[str, dict[str, float]] = dataclasses.field(repr=False)  # by group and state

    def to_dict(self) -> dict[str, Any]:
        """Every field, as plain strings, numbers, lists and dictionaries."""
        return conversions.as_dict(self)


@dataclasses.dataclass(frozen=True)
class Prediction:
    interactions: list[Interaction]  # best first
    photograph: Photograph = dataclasses.field(repr=False)
    threshold: float = 0.1  # what a drawing shows
    reason: str = ""  # why no interaction reaches it

    def above_threshold(self) -> Prediction:
        kept = [found for found in self.interactions if found.score >= self.threshold]
        return dataclasses.replace(self, interactions=kept)

    def draw(self) -> Image.Image:
        from rbpasta_jax.drawing.pictures import draw_prediction

        return draw_prediction(self)

    def to_dict(self) -> dict[str, Any]:
        """As an entry of predictions.json, without its drawing."""
        return {
            "image": self.photograph.name,
            "size": list(map(int, self.photograph.size)),
            "threshold": float(self.threshold),
            "reason": self.reason,
            "interactions": [found.to_dict() for found in self.interactions],
        }

    def to_json(self) -> str:
        return orjson.dumps(self.to_dict()).decode()

    def to_rows(self) -> list[dict[str, Any]]:
        """For `pandas.DataFrame(rows)`, with the columns of predictions.csv."""
        return [conversions.row(self.photograph.name, found) for found in self.interactions]

    def to_supervision(
        self, boxes: conversions.Side = "human", *, phrases: Sequence[str] = ()
    ) -> dict[str, Any]:
        """For `supervision.Detections(**fields)`.

        Args:
          boxes: whose box stands for an answer. An answer without that box is left out.
          phrases: their places are the class ids, which then hold from one photograph to the next.
        """
        return conversions.for_supervision(self, boxes, phrases)

    def to_fiftyone(self, boxes: conversions.Side = "human") -> list[dict[str, Any]]:
        """For `fiftyone.Detection(**fields)`, one for each answer that has such a box."""
        return conversions.for_fiftyone(self, boxes)

    def _repr_html_(self) -> str:
        return notebook.as_html(self)
