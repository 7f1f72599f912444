"""A diagnosis in the form that the report's template takes."""

from typing import Any

import numpy as np

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind
from rbpasta_jax.reporting import charts
from rbpasta_jax.reporting.cases import LOW_SCORE

MOST_VERBS = 20  # in the confusion matrix
_MEANINGS = {
    Kind.HIT: "The right prediction was made, but it scored under the threshold.",
    Kind.MISSED_PERSON: "No prediction has the labelled person.",
    Kind.MISSED_OBJECT: "No prediction has the labelled object.",
    Kind.POOR_BOX: "The class is right, but a box is too far from the labelled one.",
    Kind.WRONG_PAIR: "No label has this person with this object or action. The prediction may be "
    "true, and the labels lack it. If missed: both were found, but never together.",
    Kind.WRONG_VERB: "The person and the object are right, but the label has another verb.",
    Kind.DUPLICATE: "A prediction with a better score has found the same label.",
}

Json = dict[str, Any]


def losses(diagnosis: Diagnosis, lost: dict[str, float]) -> list[Json]:
    """The costliest kind first. Low scores come last, since mAP has no threshold."""
    return [
        {
            "kind": LOW_SCORE if kind == Kind.HIT else kind.label,
            "meaning": _MEANINGS[kind],
            "lost": lost.get(kind.name.lower()),
            "share": lost.get(kind.name.lower(), 0) / max(*lost.values(), 1),
            "tally": diagnosis.tally(kind),
        }
        for kind in [*sorted(MISTAKES, key=lambda kind: -lost[kind.name.lower()]), Kind.HIT]
    ]


def costliest(diagnosis: Diagnosis) -> list[str]:
    """For each class. Where no kind helps if mended alone, it is the one that lost most labels."""
    mistakes, labels = diagnosis.mistakes, np.zeros((len(diagnosis.ap), len(Kind)), int)
    np.add.at(labels, (mistakes.truth.classes, mistakes.pair_kinds), 1)
    merits = np.where(diagnosis.lost.max(0)[:, None] >= 0.005, diagnosis.lost.T, labels[:, 1:])
    return [MISTAKES[own.argmax()].label if own.any() else "" for own in merits]


def confusion(diagnosis: Diagnosis) -> Json:
    """The verbs that are most often on either side of a mistake."""
    matrix, names = diagnosis.confusion, diagnosis.mistakes.truth.vocabulary.verbs
    found = matrix[:, :-1]
    used = np.flatnonzero(matrix.sum(1) + found.sum(0))
    mistakes = found.sum(0) + found.sum(1) - 2 * found.diagonal()
    shown = np.sort(used[np.argsort(-mistakes[used], kind="stable")[:MOST_VERBS]])
    rows = [
        {
            "verb": names[verb],
            "cells": [(int(found[verb, other]), other == verb) for other in shown],
            "others": int(found[verb].sum() - found[verb, shown].sum()),
            "found": int(found[verb].sum()),
            "not_found": int(matrix[verb, -1]),
            "right": int(found[verb, verb]),
            "guessed": int(diagnosis.right_by_guessing[verb]),
        }
        for verb in shown
        if matrix[verb].any()
    ]
    return {"verbs": [names[verb] for verb in shown], "rows": rows, "of": len(used)}


def thresholds(diagnosis: Diagnosis) -> Json:
    """For the page's slider: each class's labels, and its predictions and hits at each cut-off."""
    cut_offs, (kept, hits), pairs = diagnosis.cut_offs, diagnosis.counts, diagnosis.test_pairs
    overall = int(pairs.sum()), kept.sum(0).tolist(), hits.sum(0).tolist()
    with np.errstate(invalid="ignore"):  # NaN without predictions or labels, which draws nothing
        shares = {"precision": hits.sum(0) / kept.sum(0), "recall": hits.sum(0) / pairs.sum()}
    series = {name: list(zip(cut_offs, 100 * own, strict=True)) for name, own in shares.items()}
    return {
        "cut_offs": [f"{value:.3g}" for value in cut_offs],
        "chosen": int(cut_offs.searchsorted(diagnosis.threshold)),
        "chart": charts.against_threshold(series, diagnosis.threshold),
        "overall": overall,
        "classes": list(zip(pairs.tolist(), kept.tolist(), hits.tolist(), strict=True)),
    }
