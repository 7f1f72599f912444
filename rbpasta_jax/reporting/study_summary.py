"""The runs of a study as means over seeds, and as paired differences from the first arm."""

import functools
import operator
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbpasta_jax.evaluation.mean_ap import SETTINGS
from rbpasta_jax.intervals import paired_difference

FORMAT_VERSION = 1

Metrics = dict[str, Any]
Runs = dict[int, dict[str, dict[str, Metrics]]]  # by cut, rule set and folder; in the seeds' order


def summarise(runs: Runs, seeds: Sequence[int]) -> dict[str, Any]:
    """The content of study.json."""
    baseline = next(iter(next(iter(runs.values()))))
    first = next(iter(next(iter(runs.values()))[baseline].values()))
    cuts = [
        {
            "pairs_per_verb": cut,
            "pairs_trained_on": np.mean(
                [run["pairs_trained_on"] for run in arms[baseline].values()], axis=0
            ).tolist(),
            "arms": [
                {
                    "rules": name,
                    "runs": list(arm),
                    **_compare(list(arm.values()), list(arms[baseline].values()), name != baseline),
                }
                for name, arm in arms.items()
            ],
        }
        for cut, arms in runs.items()
    ]
    return {
        "format_version": FORMAT_VERSION,
        "synthetic": first["synthetic"],
        "seeds": list(seeds),
        "cuts": cuts,
    }


def _compare(arm: list[Metrics], baseline: list[Metrics], is_compared: bool) -> dict[str, Any]:
    def figure(*keys: str | int) -> dict[str, Any] | None:
        values, without = ([_pick(run, keys) for run in runs] for runs in (arm, baseline))
        if None in values or None in without:
            return None
        difference = paired_difference(values, without)._asdict() if is_compared else None
        return {"mean": statistics.fmean(values), "seeds": values, "difference": difference}

    def headline(*keys: str) -> dict[str, Any]:
        subsets = _pick(arm[0], keys)
        return {s: {name: figure(*keys, s, name) for name in subsets[s]} for s in SETTINGS}

    return {
        **headline(),
        "validation": arm[0]["validation"] and headline("validation"),
        "history": arm[0]["history"],
        "pieces": {name: headline("pieces", name) for name in arm[0]["pieces"]},
        "classes": [
            row
            | {
                key: figure("classes", i, key)
                for key in ("ap_default", "ap_known_object", "recall")
            }
            for i, row in enumerate(arm[0]["classes"])
        ],
    }


def _pick(metrics: Any, keys: Sequence[str | int]) -> Any:
    """None where an arm lacks the figure, as one without captions lacks their piece."""
    try:
        return functools.reduce(operator.getitem, keys, metrics)
    except (KeyError, TypeError):
        return None
