"""What training changed, on photographs that it had not seen, in plain words."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.bootstrap import draw_counts
from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.mean_ap import match
from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth

_FEWEST_CHANGED = 6  # five that all go one way happen by chance more than one time in twenty
_OPENINGS = {
    "helped": "Training helped.",
    "harmed": "Training made the answers worse. Check the labels, or use the built-in model.",
    "unknown": "These photographs cannot tell whether training helped. More labels may settle it.",
}


class Answers(NamedTuple):
    predictions: Predictions
    threshold: float


def verdict(before: Answers, after: Answers, truth: Truth, how: str) -> dict[str, Any]:
    """`how` says which photographs these are. Intervals are 95%, from resampling them."""
    photographs = len(truth.image_names)
    # Where a label has no box, guessing finds some of them, so those classes are tallied apart.
    guessable = np.unique(truth.classes[~is_given(truth.human_boxes)])
    columns = np.zeros(len(truth.vocabulary.classes), int)
    columns[guessable] = 1 + np.arange(len(guessable))

    def tally(images: np.ndarray, classes: np.ndarray) -> Float[np.ndarray, "images columns"]:
        table = np.zeros((photographs, 1 + len(guessable)))
        np.add.at(table, (images, columns[classes]), 1)
        return table

    labelled, draws = tally(truth.images, truth.classes), draw_counts(photographs).T
    right, false, agreement = [], [], []
    for predictions, threshold in before, after:
        passes = counted(predictions, truth) & (predictions.scores >= threshold)
        given, hits = (
            tally(predictions.images[rows], predictions.classes[rows])
            for rows in (passes, passes & match(predictions, truth))
        )
        right.append(hits.sum(1))
        false.append((given - hits).sum(1))
        agreement.append(_agreement(draws @ hits, draws @ given, draws @ labelled, photographs))
    low, high = np.quantile(agreement[1] - agreement[0], [0.025, 0.975])
    changed = int(((right[0] != right[1]) | (false[0] != false[1])).sum())
    outcome = "unknown"
    if changed >= _FEWEST_CHANGED and (low > 0 or high < 0):
        outcome = "helped" if low > 0 else "harmed"
    found, alarms = (_change(own[0], own[1], draws) for own in (right, false))
    text = (
        f"{_OPENINGS[outcome]} Of {len(truth.classes):,} labelled actions, the model found"
        f" {_in_words(found, changed)}. Its false alarms were {_in_words(alarms, changed)}."
        f" This was counted on {photographs:,} photograph{'s' * (photographs != 1)}, {how}."
    )
    counts = {"photographs": photographs, "labelled": len(truth.classes)}
    return {"outcome": outcome, "text": text, "found": found, "false_alarms": alarms} | counts


def _agreement(
    hits: Float[np.ndarray, "draws columns"],
    given: Float[np.ndarray, "draws columns"],
    labelled: Float[np.ndarray, "draws columns"],
    photographs: int,
) -> Float[np.ndarray, " draws"]:
    """F1 beyond chance, which is Cohen's kappa. Always saying yes, or no, gains nothing."""
    by_chance = (given * labelled)[:, 1:].sum(1) / photographs
    return (hits.sum(1) - by_chance) / np.maximum((given + labelled).sum(1) / 2 - by_chance, 1e-9)


def _change(
    before: Float[np.ndarray, " images"],
    after: Float[np.ndarray, " images"],
    draws: Float[np.ndarray, "draws images"],
) -> dict[str, Any]:
    interval = np.quantile(draws @ (after - before), [0.025, 0.975]).round().astype(int).tolist()
    return {"before": int(before.sum()), "after": int(after.sum()), "change_interval": interval}


def _in_words(change: dict[str, Any], photographs_changed: int) -> str:
    text = f"{change['before']:,} before training and {change['after']:,} after"
    if photographs_changed < _FEWEST_CHANGED:
        return text  # an interval from so few would be too narrow
    low, high = change["change_interval"]
    return f"{text} (95% interval of the change: {low:+,} to {high:+,})"
