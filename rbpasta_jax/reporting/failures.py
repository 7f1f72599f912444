"""A diagnosis in the form that the report's template takes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind
from rbpasta_jax.reporting import charts

MOST_VERBS = 20  # in the confusion matrix
_MEANINGS = {
    Kind.MISSED_PERSON: "The object was found, but not the person.",
    Kind.MISSED_OBJECT: "No prediction has the object.",
    Kind.POOR_BOX: "The right class, but a box overlaps by only 0.1 to 0.5.",
    Kind.WRONG_PAIR: "Two boxes that are no annotated pair, or a pair never put together.",
    Kind.WRONG_VERB: "The right person and object, with another verb.",
    Kind.DUPLICATE: "A second prediction of one pair.",
}

Json = dict[str, Any]


def losses(diagnosis: Diagnosis, lost: dict[str, float]) -> list[Json]:
    rows: list[Json] = [
        {
            "kind": kind.label,
            "meaning": _MEANINGS[kind],
            "lost": lost[kind.name.lower()],
            "share": lost[kind.name.lower()] / max(*lost.values(), 1),
            "tally": diagnosis.tally(kind),
        }
        for kind in MISTAKES
    ]
    return sorted(rows, key=lambda row: -row["lost"])


def costliest(diagnosis: Diagnosis) -> list[str]:
    """For each class."""
    return [MISTAKES[own.argmax()].label if own.max() >= 0.005 else "" for own in diagnosis.lost.T]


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
    cut_offs, (kept, hits), pairs = diagnosis.cut_offs, diagnosis.counts, diagnosis.test_pairs
    overall = _percentages(kept.sum(0), hits.sum(0), pairs.sum())
    series = {name: list(zip(cut_offs, own, strict=True)) for name, own in overall.items()}
    places = 100 * (cut_offs - cut_offs[0]) / np.ptp(cut_offs)

    def curves(percentages: dict[str, Float[np.ndarray, " cut_offs"]]) -> Json:
        """As the points of SVG lines, which the page's slider reads too."""
        return {
            name: " ".join(
                f"{x:.3g},{y:.0f}" for x, y in zip(places, own, strict=True) if not np.isnan(y)
            )
            for name, own in percentages.items()
        }

    return {
        "cut_offs": [f"{value:.3g}" for value in cut_offs],
        "places": [f"{value:.3g}" for value in places],
        "chosen": int(cut_offs.searchsorted(diagnosis.threshold)),
        "chart": charts.against_threshold(series, diagnosis.threshold),
        "overall": curves(overall),
        "classes": [curves(_percentages(*own)) for own in zip(kept, hits, pairs, strict=True)],
    }


def _percentages(
    kept: Int[np.ndarray, " cut_offs"], hits: Int[np.ndarray, " cut_offs"], pairs: int
) -> dict[str, Float[np.ndarray, " cut_offs"]]:
    """Precision is NaN from where no row is kept, and recall is without pairs."""
    with np.errstate(invalid="ignore"):
        return {"precision": 100 * hits / kept, "recall": 100 * hits / pairs}
