"""Hits, mistakes and missed pairs of the test split, as data for a report."""

import base64
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from PIL import Image, ImageDraw

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind
from rbpasta_jax.evaluation.overlaps import best_of_each
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference.drawing import COLOURS, draw_pair
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.results import Results
from tfds_hicodet.vocabulary import NO_INTERACTION

FORMAT_VERSION = 2
MOST_OF_A_KIND = 24
LOW_SCORE = "low score"  # a hit under the threshold: mAP counts it, but a user never sees it
_PICTURE = np.array([360, 300])
_CONTEXT = 1.25  # times the pair's extent
_WHY_FALSE = {
    Kind.POOR_BOX: "A box is too far off.",
    Kind.WRONG_PAIR: "These two are not an annotated pair.",
    Kind.WRONG_VERB: "Annotated as {}.",
    Kind.DUPLICATE: "A better-scored prediction has this pair.",
}
_WHY_MISSED = {
    Kind.MISSED_PERSON: "No prediction has this person.",
    Kind.MISSED_OBJECT: "No prediction has this object.",
    Kind.POOR_BOX: "Only boxes that are too far off were predicted.",
    Kind.WRONG_PAIR: "Both were found, but never together.",
    Kind.WRONG_VERB: "Predicted only with other verbs.",
}

Json = dict[str, Any]


def pick_examples(results: Results) -> Json:
    gallery = gallery_of(results.diagnosis, results.photograph)
    for example in gallery["examples"]:
        if (row := example["row"]) is not None and results.attention[row].any():
            example["attention"] = results.attention[row].tolist()
            example["rule"] = results.rules[results.predictions.classes[row]].tolist()
    return gallery


def gallery_of(diagnosis: Diagnosis, photograph: Callable[[int], Photograph | None]) -> Json:
    mistakes, truth = diagnosis.mistakes, diagnosis.mistakes.truth
    names = [" ".join(pair).replace("_", " ") for pair in truth.vocabulary.class_names]
    photograph = functools.lru_cache(1)(photograph)

    def describe(label: str, kind: Kind, row: int | None, pair: int) -> Json:
        source, place = (truth, pair) if row is None else (mistakes.predictions, row)
        own, shown = names[source.classes[place]], photograph(int(source.images[place]))
        annotated = names[truth.classes[pair]] if pair >= 0 else own
        outline = _boxes(truth, pair) if row is not None and kind == Kind.POOR_BOX else None
        return {
            "kind": label,
            "name": own,
            "classes": list(dict.fromkeys([own, annotated])),
            "image": truth.image_names[source.images[place]],
            "row": row,
            "score": None if row is None else float(mistakes.predictions.scores[row]),
            "why": (_WHY_MISSED if row is None else _WHY_FALSE).get(kind, "").format(annotated),
            "jpeg": shown and _picture(shown, _boxes(source, place), outline),
        }

    def image_of(choice: tuple[str, Kind, int | None, int]) -> int:
        *_, row, pair = choice
        return truth.images[pair] if row is None else mistakes.predictions.images[row]

    # Kinds take turns, so that the first screen shows each.
    kinds = [list(own) for _, own in itertools.groupby(_choose(diagnosis), lambda one: one[0])]
    chosen = [one for turn in itertools.zip_longest(*kinds) for one in turn if one]
    examples = {one: describe(*one) for one in sorted(chosen, key=image_of)}  # one decoding each
    return {"format_version": FORMAT_VERSION, "examples": [examples[one] for one in chosen]}


def _choose(diagnosis: Diagnosis) -> Iterator[tuple[str, Kind, int | None, int]]:
    """Each example's label, kind, row and pair. The costliest kind comes first."""
    mistakes, truth = diagnosis.mistakes, diagnosis.mistakes.truth
    ranking, predictions = mistakes.ranking, mistakes.predictions
    real = np.array([verb != NO_INTERACTION for verb, _ in truth.vocabulary.class_names])
    classes, kinds = predictions.classes[ranking.rows], mistakes.row_kinds[ranking.rows]
    reach = predictions.scores[ranking.rows].astype(float) >= diagnosis.threshold
    # A false row with a low score is no mistake, unless it stands where a hit should.
    high = np.arange(len(classes)) - ranking.starts[classes] < diagnosis.test_pairs[classes]
    costliest = [MISTAKES[i] for i in np.argsort(-diagnosis.lost.sum(1), kind="stable")]
    groups = [(kind.label, kind, reach | high) for kind in costliest]
    for label, kind, wanted in [*groups, (LOW_SCORE, Kind.HIT, ~reach), ("hit", Kind.HIT, reach)]:
        rows = ranking.rows[wanted & (kinds == kind) & real[classes]]
        rows = _varied(predictions, rows, predictions.scores[rows])
        pairs = np.flatnonzero((mistakes.pair_kinds == kind) & real[truth.classes] & bool(kind))
        pairs = _varied(truth, pairs, diagnosis.test_pairs[truth.classes[pairs]])
        pairs = pairs[~np.isin(pairs, mistakes.row_pairs[rows])]
        rows = rows[: MOST_OF_A_KIND - min(len(pairs), MOST_OF_A_KIND // 3)]
        yield from ((label, kind, row, int(mistakes.row_pairs[row])) for row in rows.tolist())
        yield from ((label, kind, None, p) for p in pairs[: MOST_OF_A_KIND - len(rows)].tolist())


def _varied(
    source: Predictions | Truth, places: Int[np.ndarray, " many"], merit: Float[np.ndarray, " many"]
) -> Int[np.ndarray, " few"]:
    """The best, with one of a class from an image, and every class once before any comes twice."""
    keys = source.classes[places].astype(np.int64) << 32 | source.images[places]
    kept = best_of_each(keys, merit)
    kept = kept[np.lexsort((-merit[kept], source.classes[places[kept]]))]
    classes = source.classes[places[kept]]
    turns = np.arange(len(kept)) - classes.searchsorted(classes)
    kept = kept[np.lexsort((-merit[kept], turns))]
    return places[kept[:MOST_OF_A_KIND]]


def _boxes(source: Predictions | Truth, place: int) -> Float[np.ndarray, "2 4"]:
    return np.stack([source.human_boxes[place], source.object_boxes[place]])


def _picture(
    photograph: Photograph,
    boxes: Float[np.ndarray, "2 4"],
    outline: Float[np.ndarray, "2 4"] | None,
) -> str:
    """The pair with a little of its surroundings, as a JPEG in base 64."""
    whole = Image.fromarray(photograph.pixels)
    every = boxes if outline is None else np.concatenate([boxes, outline])
    corners = (every / photograph.zoom).reshape(-1, 2).clip(0, whole.size)
    low, high = corners.min(0), corners.max(0)
    span = np.minimum(
        _CONTEXT * (np.maximum(high - low, 8) / _PICTURE).max() * _PICTURE, whole.size
    )
    origin = np.clip((low + high - span) / 2, 0, whole.size - span)
    zoom = (_PICTURE / span).min()
    window = (*origin, *np.minimum(origin + span, whole.size))
    picture = whole.resize(np.ceil(span * zoom).astype(int).tolist(), box=window)
    human, thing, *annotated = ((corners - origin) * zoom).reshape(-1, 4)
    pen = ImageDraw.Draw(picture)
    for box in annotated:
        for colour, width in ("black", 3), ("white", 2):
            pen.rectangle(box.tolist(), outline=colour, width=width)
    draw_pair(pen, human, thing, *COLOURS[:2])
    picture.save(output := io.BytesIO(), "JPEG", quality=75)
    return base64.b64encode(output.getvalue()).decode()
