"""What the predictor gives. Imports no JAX."""

from __future__ import annotations

import dataclasses

from PIL import Image

from rbpasta_jax.inference.photograph import Photograph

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
        from rbpasta_jax.inference.drawing import draw_prediction

        return draw_prediction(self)
