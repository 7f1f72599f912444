"""A run's most confident hits and mistakes on the test split, as data for a report."""

import base64
import io
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw

from rbpasta_jax.data.scenes import MATCH_IOU
from rbpasta_jax.evaluation.mean_ap import match
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference.drawing import COLOURS, draw_pair
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.results import Results
from tfds_hicodet.boxes import enclosing, iou
from tfds_hicodet.vocabulary import NO_INTERACTION

FORMAT_VERSION = 1
_EXAMPLES = 6
_PICTURE = np.array([480, 400])
_CONTEXT = 1.25  # times the pair's extent


def pick_examples(result: Results) -> dict[str, Any]:
    truth, predictions = result.truth, result.predictions
    names, hits = truth.vocabulary.class_names, match(predictions, truth)
    counted = np.isin(np.arange(len(names)), truth.classes)
    counted &= [verb != NO_INTERACTION for verb, _ in names]
    verbs = np.array(truth.vocabulary.classes)[predictions.classes, 0]

    def best_of(eligible: Bool[np.ndarray, " rows"]) -> list[int]:
        """One an image and a class, and every verb once before any comes twice."""
        rows = np.flatnonzero(eligible & counted[predictions.classes])
        chosen: list[int] = []
        while rows.size and len(chosen) < _EXAMPLES:
            fresh = rows[~np.isin(verbs[rows], verbs[chosen])]
            pool = fresh if fresh.size else rows
            chosen.append(row := int(pool[predictions.scores[pool].argmax()]))
            for field in (predictions.images, predictions.classes):
                rows = rows[field[rows] != field[row]]
        return sorted(chosen, key=lambda row: -predictions.scores[row])

    def describe(row: int) -> dict[str, Any]:
        image, index = int(predictions.images[row]), predictions.classes[row]
        boxes = np.stack([predictions.human_boxes[row], predictions.object_boxes[row]])
        return {
            "name": " ".join(names[index]),
            "image": truth.image_names[image],
            "score": float(predictions.scores[row]),
            "fault": "" if hits[row] else _fault(predictions, row, truth),
            "attention": result.attention[row].tolist(),
            "rule": result.rules[index].tolist(),
            "jpeg": base64.b64encode(_picture(result.photograph(image), boxes)).decode(),
        }

    return {
        "format_version": FORMAT_VERSION,
        "hits": list(map(describe, best_of(hits))),
        "mistakes": list(map(describe, best_of(~hits))),
    }


def _fault(predictions: Predictions, row: int, truth: Truth) -> str:
    here = truth.images == predictions.images[row]
    overlap = np.minimum(
        iou(truth.human_boxes[here], predictions.human_boxes[row]),
        iou(truth.object_boxes[here], predictions.object_boxes[row]),
    )
    annotated = np.unique(truth.classes[here][overlap >= MATCH_IOU])
    if predictions.classes[row] in annotated:
        return "a second prediction of one annotated pair"
    if annotated.size:
        names = truth.vocabulary.class_names
        return "annotated as " + ", ".join(" ".join(names[index]) for index in annotated)
    if predictions.classes[row] in truth.classes[here]:
        return "the class is annotated in this image, but on other boxes"
    return "no annotated pair has these boxes"


def _picture(photograph: Photograph, boxes: Float[np.ndarray, "2 4"]) -> bytes:
    """The pair with a little of its surroundings."""
    whole = Image.fromarray(photograph.pixels)
    corners = (boxes / photograph.zoom).reshape(2, 2, 2)
    low, high = enclosing(*corners.reshape(2, 4)).reshape(2, 2)
    span = np.minimum(
        _CONTEXT * (np.maximum(high - low, 8) / _PICTURE).max() * _PICTURE, whole.size
    )
    origin = np.clip((low + high - span) / 2, 0, whole.size - span)
    zoom = (_PICTURE / span).min()
    window = (*origin, *np.minimum(origin + span, whole.size))
    picture = whole.resize(np.ceil(span * zoom).astype(int).tolist(), box=window)
    human, thing = ((corners - origin) * zoom).reshape(2, 4)
    draw_pair(ImageDraw.Draw(picture), human, thing, *COLOURS[:2])
    picture.save(output := io.BytesIO(), "JPEG", quality=85)
    return output.getvalue()
