"""Interactions drawn on their photograph, with a key beneath it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from rbpasta_jax.inference import lettering
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import NO_INTERACTION

if TYPE_CHECKING:  # `Prediction.draw` imports this module
    from rbpasta_jax.inference.interactions import Box, Interaction, Prediction

# After Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#f0b000", "#56b4e9", "#20c997", "#e88bc0", "#ff7440", "#f0e442")
_INK, _FAINT_INK = "#1a1d21", "#5a6470"
_LONG_SIDE, _LEAST_WIDTH = 960, 560
_VERBS_A_PAIR = 3
_SAME_PAIR_IOU = 0.5
_ROW, _MARGIN, _BADGE = 50, 12, 13


def shown_interactions(prediction: Prediction) -> list[Interaction]:
    likely = prediction.above_threshold().interactions
    return [found for found in likely if found.verb != NO_INTERACTION]


def draw_prediction(prediction: Prediction) -> Image.Image:
    photograph, pairs = prediction.photograph, _by_pair(shown_interactions(prediction))
    zoom = _LONG_SIDE / max(photograph.size)
    width, height = (max(round(side * zoom), 1) for side in photograph.size)
    picture = Image.fromarray(photograph.pixels).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    for (best, *_), colour in reversed(list(zip(pairs, COLOURS, strict=False))):
        human, thing = np.multiply([best.human_box, best.object_box], zoom)
        draw_pair(pen, human, thing, colour, colour)
        parts = [best.part_boxes[part] for part in _parts(best) if part in best.part_boxes]
        start, end = _centre(np.multiply(parts[0], zoom) if parts else human), _centre(thing)
        _line(pen, [start, end], colour)
        for x, y in (start, end):
            pen.circle((x, y), 5, colour, _INK)

    placed: list[np.ndarray] = []
    for number, (pair, colour) in enumerate(zip(pairs, COLOURS, strict=False), start=1):
        corner = np.multiply(pair[0].human_box[:2], zoom)
        centre = np.maximum(corner + np.array([_BADGE, -_BADGE - 4]), _BADGE + 2)
        while any(np.abs(centre - other).max() < 2 * _BADGE for other in placed):
            centre = centre + np.array([_BADGE, 0])
        placed.append(centre)
        _badge(pen, centre.tolist(), number, colour)

    size = (max(width, _LEAST_WIDTH), height + max(len(pairs), 1) * _ROW + _MARGIN)
    page = Image.new("RGB", size, "white")
    page.paste(picture, ((page.width - width) // 2, 0))
    _key(ImageDraw.Draw(page), pairs, prediction.reason, height + _MARGIN, page.width)
    return page


def draw_pair(
    pen: ImageDraw.ImageDraw, human: Box | np.ndarray, thing: Box | np.ndarray, *colours: str
) -> None:
    """The person's box is solid and the object's is dashed."""
    for box, colour in zip((human, thing), colours, strict=True):
        x1, y1, x2, y2 = box
        corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)])
        if box is human:
            _line(pen, corners.tolist(), colour)
            continue
        for start, end in itertools.pairwise(corners):
            dashes = max(round(np.abs(end - start).max() / 18), 2)
            for dash in np.linspace(start, end, 2 * dashes).reshape(-1, 2, 2):
                _line(pen, dash.tolist(), colour)


def _by_pair(interactions: Sequence[Interaction]) -> list[list[Interaction]]:
    """A pair's verbs share its boxes; a weaker near-copy of a pair is left out."""
    pairs: list[list[Interaction]] = []
    for found in interactions:
        boxes = (found.human_box, found.object_box)
        for pair in pairs:
            own = (pair[0].human_box, pair[0].object_box)
            if pair[0].object == found.object and own == boxes:
                pair.append(found)
                break
            if iou(np.array(own), np.array(boxes)).min() > _SAME_PAIR_IOU:
                break
        else:
            pairs.append([found])
    return [pair[:_VERBS_A_PAIR] for pair in pairs[: len(COLOURS)]]


def _parts(found: Interaction) -> dict[str, float]:
    """The parts that count most after the rule, best first."""
    gated = {part: value * found.rule[part] for part, value in found.attention.items()}
    best = sorted(gated, key=gated.__getitem__, reverse=True)[:3]
    return {part: gated[part] for part in best if gated[part] >= gated[best[0]] / 2}


def _key(
    pen: ImageDraw.ImageDraw, pairs: list[list[Interaction]], reason: str, top: int, width: int
) -> None:
    def write(text: str, x: float, y: float, size: int, colour: str) -> None:
        text = " ".join(text.replace("_", " ").split())[:200]
        lettering.write(pen, text, x, y, size=size, colour=colour, room=width - x - _MARGIN)

    if not pairs:
        write(reason, _MARGIN, top + 6, 19, _FAINT_INK)
    for row, (pair, colour) in enumerate(zip(pairs, COLOURS, strict=False)):
        left, y = 2 * (_MARGIN + _BADGE), top + row * _ROW
        _badge(pen, (_MARGIN + _BADGE, y + 19), row + 1, colour)
        verbs = (f"{found.verb} {found.object} {found.score:.2f}" for found in pair)
        write(" · ".join(verbs), left, y, 19, _INK)
        parts = (f"{part} {value:.2f}" for part, value in _parts(pair[0]).items())
        write(f"attends to {', '.join(parts)}", left, y + 23, 14, _FAINT_INK)


def _badge(pen: ImageDraw.ImageDraw, centre: Sequence[float], number: int, colour: str) -> None:
    pen.circle(centre, _BADGE, colour, _INK)
    pen.text((centre[0], centre[1]), str(number), _INK, lettering.font(17), anchor="mm")


def _line(pen: ImageDraw.ImageDraw, points: Sequence[Sequence[float]], colour: str) -> None:
    """A dark edge keeps the colour visible on any background."""
    for ink, width in ((_INK, 6), (colour, 4)):
        pen.line([(x, y) for x, y in points], ink, width, joint="curve")


def _centre(box: np.ndarray) -> list[float]:
    return ((box[:2] + box[2:]) / 2).tolist()
