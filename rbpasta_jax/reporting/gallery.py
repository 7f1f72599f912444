"""gallery.json: pictures from the test split, each with what went wrong or right in it."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import Kind, Mistakes
from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.reporting.cases import LOW_SCORE, Case, Outcome, choose_cases
from rbpasta_jax.reporting.picture import draw
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.boxes import iou
from tfds_hicodet.errors import InputError
from tfds_hicodet.phrases import spelt

FORMAT_VERSION = 3
_SAME_BOX = 0.5  # as for a hit
_WHY_FALSE = {
    Kind.POOR_BOX: "A box is too far from the labelled one.",
    Kind.WRONG_PAIR: "No label says this. If it is true, the labels lack it.",
    Kind.WRONG_VERB: "It is labelled “{labelled}”. If both are true, the labels lack this one.",
    Kind.DUPLICATE: "A prediction with a better score has found the same label.",
}
_WHY_MISSED = {
    Kind.HIT: "It was predicted, but under the threshold.",
    Kind.MISSED_PERSON: "No prediction has this person.",
    Kind.MISSED_OBJECT: "No prediction has this object.",
    Kind.POOR_BOX: "The predicted boxes are too far from the labelled ones.",
    Kind.WRONG_PAIR: "The person and the object were both found, but never together.",
    Kind.WRONG_VERB: "It was predicted only as something else.",
}

Json = dict[str, Any]


def class_name(verb: str, thing: str) -> str:
    return spelt(verb, thing).replace("_", " ")


def pick_examples(results: Results) -> Json:
    gallery = gallery_of(results.diagnosis, results.photograph)
    for case in (case for picture in gallery["pictures"] for case in picture["cases"]):
        if (row := case["row"]) is not None and results.attention[row].any():
            case["attention"] = results.attention[row].tolist()
            case["rule"] = results.rules[results.predictions.classes[row]].tolist()
    return gallery


def gallery_of(diagnosis: Diagnosis, photograph: Callable[[int], Photograph | None]) -> Json:
    """Cases that would look the same, such as two verbs of one pair, share a picture."""
    mistakes, truth = diagnosis.mistakes, diagnosis.mistakes.truth
    names = [class_name(*pair) for pair in truth.vocabulary.class_names]
    views: list[tuple[Case, Float[np.ndarray, "4 4"], Json]] = []
    for case in choose_cases(diagnosis):
        boxes = _boxes(mistakes, case)
        alike = (p for c, own, p in views if c.image == case.image and _look_alike(own, boxes))
        if not (picture := next(alike, None)):
            picture = {"image": truth.image_names[case.image], "cases": []}
            views.append((case, boxes, picture))
        picture["cases"].append(_describe(mistakes, case, names))
    photograph = functools.lru_cache(1)(photograph)  # in order, each is decoded once
    unboxed = {*truth.images[~is_given(truth.human_boxes)].tolist()}
    for case, boxes, picture in sorted(views, key=lambda view: view[0].image):
        shown = photograph(case.image)
        picture["jpeg"] = shown and draw(shown, boxes, whole=case.image in unboxed)
    return {"format_version": FORMAT_VERSION, "pictures": [picture for *_, picture in views]}


def _boxes(mistakes: Mistakes, case: Case) -> Float[np.ndarray, "4 4"]:
    """As `draw` takes them: the prediction's if there is one, and otherwise the label's."""
    sources: Iterable[tuple[Predictions | Truth, int]]
    sources = (mistakes.predictions, case.row), (mistakes.truth, case.pair)
    pairs = [(own.human_boxes[at], own.object_boxes[at]) for own, at in sources if at >= 0]
    shown = np.concatenate(pairs[: 2 if case.kind == Kind.POOR_BOX else 1], dtype=float)
    return np.pad(shown, ((0, 4 - len(shown)), (0, 0)), constant_values=np.nan)


def _look_alike(ours: Float[np.ndarray, "4 4"], theirs: Float[np.ndarray, "4 4"]) -> bool:
    return bool(((iou(ours, theirs) >= _SAME_BOX) | ~(is_given(ours) | is_given(theirs))).all())


def _describe(mistakes: Mistakes, case: Case, names: list[str]) -> Json:
    predictions, truth = mistakes.predictions, mistakes.truth
    is_own = case.row >= 0 and predictions.classes[case.row] == case.class_id
    if case.outcome == Outcome.MISSED:
        why, rival = _WHY_MISSED[case.kind], mistakes.pair_answers[case.pair]
        if case.row < 0 and not is_given(truth.human_boxes[case.pair]):
            why = "It was not predicted for anyone in this photograph."
        if rival >= 0 and (other := predictions.classes[rival]) != case.class_id:
            why += f" “{names[other]}” scored {predictions.scores[rival]:.2f}."
    else:
        labelled = names[truth.classes[case.pair]] if case.pair >= 0 else ""
        why = _WHY_FALSE.get(case.kind, "").format(labelled=labelled)
    return {
        "name": names[case.class_id],
        "outcome": case.outcome.label,
        "kind": case.kind_label,
        "row": case.row if is_own else None,
        "score": float(predictions.scores[case.row]) if is_own else None,
        "why": why,
    }


def pictures_in(gallery: Mapping[str, Any]) -> list[Json]:
    """Of any version: a study keeps the gallery of a run that it does not repeat."""
    if gallery.get("format_version", 0) > FORMAT_VERSION:
        raise InputError("gallery.json was written by a later version. Upgrade rbpasta-jax.")
    if "pictures" in gallery:
        return gallery["pictures"]
    examples = gallery.get("examples", [])  # version 2
    if "hits" in gallery:  # version 1
        examples = [
            old | {"name": old["name"].replace("_", " "), "kind": kind, "why": old["fault"]}
            for kind, key in (("", "mistakes"), ("hit", "hits"))
            for old in gallery[key]
        ]
    pictures = []
    for old in examples:
        outcome, kind = Outcome.FALSE_ALARM, old["kind"]
        if kind == "hit":
            outcome, kind = Outcome.FOUND, ""
        elif kind == LOW_SCORE or old["score"] is None:
            outcome = Outcome.MISSED
        case = old | {"outcome": outcome.label, "kind": kind}
        pictures.append({"image": old["image"], "jpeg": old["jpeg"], "cases": [case]})
    return pictures
