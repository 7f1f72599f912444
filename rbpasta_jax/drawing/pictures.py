"""Interactions drawn on their photograph, with a key beneath it."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from rbpasta_jax.drawing import lettering
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import NO_INTERACTION

if TYPE_CHECKING:  # `Prediction.draw` imports this module
    from rbpasta_jax.answers.interactions import Box, Interaction, Prediction

# After Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#f0b000", "#56b4e9", "#20c997", "#e88bc0", "#ff7440", "#f0e442")
_INK, _FAINT_INK = "#1a1d21", "#5a6470"
_LONG_SIDES, _LEAST_WIDTH = (320, 1280), 440
_PHRASES_A_PAIR = 3
_SAME_PAIR_IOU = 0.5
_LINE, _MARGIN, _BADGE = 23, 12, 13


def shown_interactions(prediction: Prediction) -> list[Interaction]:
    likely = prediction.above_threshold().interactions
    return [found for found in likely if found.verb != NO_INTERACTION]


def draw_prediction(prediction: Prediction) -> Image.Image:
    photograph, pairs = prediction.photograph, _by_pair(shown_interactions(prediction))
    width, height = _drawn_size(*photograph.size)
    zoom = max(width, height) / max(photograph.size)
    picture = Image.fromarray(photograph.preview((width, height)))
    pen = ImageDraw.Draw(picture)
    for (best, *_), colour in reversed(list(zip(pairs, COLOURS, strict=False))):
        human = np.multiply(best.human_box, zoom)
        thing = None if best.object_box is None else np.multiply(best.object_box, zoom)
        draw_pair(pen, human, thing, colour, colour)
        if thing is None:
            continue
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

    reason = textwrap.wrap(prediction.reason, max(width, _LEAST_WIDTH) // 9, max_lines=3)
    rows = list(map(_key_lines, pairs)) or [[(line, 15, _FAINT_INK) for line in reason]]
    tops = list(
        itertools.accumulate((len(row) * _LINE + _MARGIN for row in rows), initial=height + _MARGIN)
    )
    page = Image.new("RGB", (max(width, _LEAST_WIDTH), tops[-1]), "white")
    page.paste(picture, ((page.width - width) // 2, 0))
    pen, left = ImageDraw.Draw(page), 2 * (_MARGIN + _BADGE) if pairs else _MARGIN
    for number, (row, top, colour) in enumerate(zip(rows, tops, COLOURS, strict=False), start=1):
        if pairs:
            _badge(pen, (_MARGIN + _BADGE, top + _LINE / 2), number, colour)
        for line, (text, size, ink) in enumerate(row):
            text, y, room = (
                lettering.one_line(text),
                top + line * _LINE,
                page.width - left - _MARGIN,
            )
            lettering.write(pen, text, left, y, size=size, colour=ink, room=room)
    return page


def draw_pair(
    pen: ImageDraw.ImageDraw, human: Box | np.ndarray, thing: Box | np.ndarray | None, *colours: str
) -> None:
    """The person's box is solid and the object's, if it has one, is dashed."""
    _line(pen, _outline(human).tolist(), colours[0])
    for start, end in itertools.pairwise(() if thing is None else _outline(thing)):
        dashes = max(round(np.abs(end - start).max() / 18), 2)
        for dash in np.linspace(start, end, 2 * dashes).reshape(-1, 2, 2).tolist():
            _line(pen, dash, colours[1])


def _drawn_size(width: int, height: int) -> tuple[int, int]:
    """Resizing costs more than all else in a drawing, but a JPEG is halved as it is decoded."""
    least, most = _LONG_SIDES
    zoom = max(least / max(width, height), 1)
    while zoom * max(width, height) > most:
        zoom /= 2
    return max(int(width * zoom), 1), max(int(height * zoom), 1)


def _by_pair(interactions: Sequence[Interaction]) -> list[list[Interaction]]:
    """A pair's phrases share its boxes; a weaker near-copy of an answer is left out."""
    pairs: dict[tuple[Box, Box | None], list[Interaction]] = {}
    for found in interactions:
        boxes = found.human_box, found.object_box
        is_copy = any(_repeats(found, other) for pair in pairs.values() for other in pair)
        if not is_copy and (boxes in pairs or len(pairs) < len(COLOURS)):
            pairs[boxes] = [*pairs.get(boxes, []), found][:_PHRASES_A_PAIR]
    return list(pairs.values())


def _repeats(found: Interaction, other: Interaction) -> bool:
    if (found.phrase, found.verb, found.object) != (other.phrase, other.verb, other.object):
        return False
    boxes = [(one.human_box, one.object_box or one.human_box) for one in (found, other)]
    return bool(iou(*np.array(boxes)).min() > _SAME_PAIR_IOU)


def _parts(found: Interaction) -> dict[str, float]:
    """The parts that count most after the rule, best first."""
    gated = {part: value * found.rule.get(part, 1) for part, value in found.attention.items()}
    best = sorted(gated, key=gated.__getitem__, reverse=True)[:3]
    return {part: gated[part] for part in best if gated[part] >= gated[best[0]] / 2}


def _key_lines(pair: Sequence[Interaction]) -> list[tuple[str, int, str]]:
    """Each with its size and ink. The score comes first, since a long line is cut short."""
    lines = [(f"{found.score:.2f} {found.phrase}", 18, _INK) for found in pair]
    parts = ", ".join(f"{part} {value:.2f}" for part, value in _parts(pair[0]).items())
    return lines + [(f"attends to {parts}", 14, _FAINT_INK)] * bool(parts)


def _badge(pen: ImageDraw.ImageDraw, centre: Sequence[float], number: int, colour: str) -> None:
    pen.circle(centre, _BADGE, colour, _INK)
    pen.text((centre[0], centre[1]), str(number), _INK, lettering.font(17), anchor="mm")


def _line(pen: ImageDraw.ImageDraw, points: Sequence[Sequence[float]], colour: str) -> None:
    """A dark edge keeps the colour visible on any background."""
    for ink, width in ((_INK, 6), (colour, 4)):
        pen.line([(x, y) for x, y in points], ink, width, joint="curve")


def _outline(box: Box | np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = box
    return np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)])


def _centre(box: np.ndarray) -> list[float]:
    return ((box[:2] + box[2:]) / 2).tolist()
