"""The runs of a study as means over seeds, and as paired differences from the first arm."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.bootstrap import Resampled, mean_over
from rbpasta_jax.evaluation.intervals import Estimate, estimate
from rbpasta_jax.evaluation.mean_ap import SETTINGS

FORMAT_VERSION = 2
LEAST_VALIDATION_PAIRS = 300  # with fewer, luck moves mAP by more than most options do

_MEMBERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "full": lambda row: True,
    "rare": lambda row: row["rare"],
    "non_rare": lambda row: not row["rare"],
    "unseen": lambda row: row["unseen"],
    "seen": lambda row: not row["unseen"],
}


class Run(NamedTuple):
    metrics: dict[str, Any]
    resampled: Resampled
    untrained: Resampled | None
    validation_pairs: int


Runs = dict[int, dict[str, dict[str, Run]]]  # by cut, rule set and folder; in the seeds' order
Keys = Sequence[str | int]  # the way to a figure in a run's metrics


def summarise(runs: Runs, seeds: Sequence[int]) -> dict[str, Any]:
    """The content of study.json."""
    cuts = []
    for cut, folders in runs.items():
        arms = {name: list(own.values()) for name, own in folders.items()}
        baseline = next(iter(arms.values()))
        counts = [run.metrics["pairs_trained_on"] for run in baseline]
        cuts.append(
            {
                "pairs_per_verb": cut,
                "pairs_trained_on": np.mean(counts, axis=0).tolist(),
                "validation_fault": _validation_fault([r for arm in arms.values() for r in arm]),
                "arms": [
                    {"rules": name, "runs": list(folders[name]), **_compare(arm, baseline)}
                    for name, arm in arms.items()
                ],
            }
        )
    return {
        "format_version": FORMAT_VERSION,
        "synthetic": baseline[0].metrics["synthetic"],
        "seeds": list(seeds),
        "cuts": cuts,
    }


def _validation_fault(runs: list[Run]) -> str | None:
    """Why validation cannot tell these runs apart."""
    figures = {_pick(run, ("validation", "default", "full")) for run in runs}
    if None in figures:
        return "it was not measured"
    if (pairs := min(run.validation_pairs for run in runs)) < LEAST_VALIDATION_PAIRS:
        return f"it has {pairs} pair{'s' * (pairs != 1)} and needs {LEAST_VALIDATION_PAIRS}"
    if len(runs) > 1 and max(figures) - min(figures) < 0.005:
        return f"it reads {max(figures):.2f} in all {len(runs)} runs"
    return None


def _compare(arm: list[Run], baseline: list[Run]) -> dict[str, Any]:
    def figure(*keys: str | int) -> dict[str, Any] | None:
        values, without = ([_pick(run, keys) for run in runs] for runs in (arm, baseline))
        if None in values or None in without:
            return None
        ours, theirs = _resampled(arm, keys), _resampled(baseline, keys)
        gains = None if ours is None or theirs is None else ours - theirs
        difference = None if arm is baseline else _estimate(np.subtract(values, without), gains)
        return {**_estimate(np.array(values), ours), "seeds": values, "difference": difference}

    def headline(*keys: str) -> dict[str, Any] | None:
        subsets = _pick(arm[0], keys)
        return subsets and {s: {n: figure(*keys, s, n) for n in subsets[s]} for s in SETTINGS}

    first = arm[0].metrics
    return {
        **(headline() or {}),
        "untrained": headline("untrained"),
        "validation": headline("validation"),
        "history": first["history"],
        "pieces": {name: headline("pieces", name) for name in first["pieces"]},
        "classes": [
            row
            | {
                key: figure("classes", i, key)
                for key in ("ap_default", "ap_known_object", "recall")
            }
            for i, row in enumerate(first["classes"])
        ],
    }


def _estimate(
    values: Float[np.ndarray, " seeds"], resampled: Float[np.ndarray, "seeds draws"] | None
) -> dict[str, Any]:
    """An interval over the seeds alone would claim too much, so such a figure gets none."""
    if resampled is None:
        return Estimate(float(values.mean()), None, None)._asdict()
    return estimate(values, resampled)._asdict()


def _resampled(runs: list[Run], keys: Keys) -> Float[np.ndarray, "seeds draws"] | None:
    draws = []
    for run in runs:
        match keys:
            case ["classes", int(index), "ap_default" | "ap_known_object" as key]:
                source, setting, classes = run.resampled, key.removeprefix("ap_"), [index]
            case ["untrained", str(setting), str(subset)] if run.untrained is not None:
                source, classes = run.untrained, _classes(run, subset)
            case [str(setting), str(subset)]:
                source, classes = run.resampled, _classes(run, subset)
            case _:
                return None
        draws.append(mean_over(source[SETTINGS.index(setting)], classes))
    return np.array(draws)


def _classes(run: Run, subset: str) -> list[int]:
    return [index for index, row in enumerate(run.metrics["classes"]) if _MEMBERS[subset](row)]


def _pick(run: Run, keys: Keys) -> Any:
    """None where an arm lacks the figure, as one without captions lacks their piece."""
    metrics: Any = run.metrics
    try:
        return functools.reduce(operator.getitem, keys, metrics)
    except (KeyError, TypeError):
        return None
