"""Metrics for the terminal: a table, and the facts that matter most."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

from rbpasta_jax.evaluation.overlaps import is_given

if TYPE_CHECKING:
    from collections.abc import Mapping

    import numpy as np
    from jaxtyping import Bool

    from rbpasta_jax.evaluation.truth import Truth

_ROWS = {"default": "Default mAP", "known_object": "Known Object mAP", "recall": "Mean recall"}


def map_table(metrics: Mapping[str, Any]) -> str:
    subsets = list(metrics["default"])
    rows = [("", [name.replace("_", "-").capitalize() for name in subsets])]
    measured = {label: metrics[key] for key, label in _ROWS.items()}
    if untrained := metrics.get("untrained"):
        measured["Untrained mAP"] = untrained["default"]
    for label, figures in measured.items():
        values = [figures.get(name) for name in subsets]
        rows.append((label, ["-" if value is None else f"{value:.2f}" for value in values]))
    rows.append(("Classes", [metrics["class_counts"][name] for name in subsets]))
    lines = [f"{label:<16}" + "".join(f"{cell:>10}" for cell in cells) for label, cells in rows]
    lines.append(
        f"{metrics['predictions']:,} predictions, {metrics['test_pairs']:,} pairs in "
        f"{metrics['images']:,} images, {metrics['protocol']} protocol"
    )
    if left_out := metrics["classes_without_test_pairs"]:
        lines.append(f"Classes without test pairs, left out of the means: {left_out}")
    return "\n".join(lines)


def ignored_text(counted: Bool[np.ndarray, " rows"], truth: Truth) -> str:
    """Why some predictions are neither right nor wrong. Empty if all are."""
    if counted.all():
        return ""
    reason = "A prediction without an object's box is ignored where the labels have both boxes."
    if not is_given(truth.human_boxes).all():
        reason = (
            "For a class that has labels without boxes, only the best prediction in each "
            f"photograph counts. {reason * is_given(truth.object_boxes).any().item()}"
        )
    return f"{counted.sum():,} of the {len(counted):,} predictions count. {reason}".strip()


def verdict_text(metrics: Mapping[str, Any]) -> str:
    return (metrics.get("verdict") or {}).get("text", "")


def main_facts(metrics: Mapping[str, Any]) -> list[str]:
    """At most three things that a user should know first. The metrics need their `mistakes`."""
    if not metrics["test_pairs"]:
        return []
    mistakes = metrics["mistakes"]
    found = _on_threshold(mistakes["at_threshold"], metrics["test_pairs"])
    return [*filter(None, (found, _on_verbs(mistakes["verbs"]), _on_losses(mistakes["lost_map"])))]


def facts_text(metrics: Mapping[str, Any]) -> str:
    """What training changed, if the metrics say, and then the main facts."""
    verdict = "\n".join(textwrap.fill(line, 100) for line in verdict_text(metrics).splitlines())
    facts = "\n".join(
        textwrap.fill(fact, 100, initial_indent="* ", subsequent_indent="  ")
        for fact in main_facts(metrics)
    )
    return f"{verdict}\n\n{facts}".strip()


def _on_verbs(verbs: Mapping[str, Any]) -> str:
    found, right, guessed = verbs["found"], verbs["right"], verbs["right_by_guessing"]
    if found == right == guessed:  # such as with one verb an object
        return ""
    text = (
        f"The best-scored verb is right for {right / found:.0%} of the {found:,} labels that have "
        f"a prediction; always guessing the object's commonest verb gets {guessed / found:.0%}."
    )
    if not (worst := verbs["most_confused"]):
        return text
    verb, called = (worst[key].replace("_", " ") for key in ("verb", "called"))
    return f'It calls {worst["pairs"]:,} of {worst["of"]:,} "{verb}" labels "{called}". {text}'


def _on_losses(lost: Mapping[str, float]) -> str:
    worst = [kind for kind in sorted(lost, key=lambda kind: -lost[kind])[:2] if lost[kind] >= 0.05]
    costs = [f"{kind.replace('_', ' ')} ({lost[kind]:.1f} mAP)" for kind in worst]
    return f"The costliest mistake is {', then '.join(costs)}." if costs else ""


def _on_threshold(counts: Mapping[str, Any], test_pairs: int) -> str:
    threshold, kept, hits = counts["threshold"], counts["predictions"], counts["hits"]
    if not kept:
        return f"No prediction reaches the threshold of {threshold:.3g}."
    return (
        f"The predictions that score {threshold:.3g} or more find {hits:,} of the {test_pairs:,} "
        f"test labels and miss {test_pairs - hits:,}. Of those {kept:,} predictions, "
        f"{hits / kept:.0%} are right."
    )
