"""The record of a run. Writers and reports read nothing else."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mean_ap import SETTINGS
from rbpasta_jax.evaluation.mistakes import find_mistakes
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.stages.photograph import Photograph

Measured = dict[str, Any]  # as the evaluator gives it


@dataclasses.dataclass(frozen=True, kw_only=True)
class Results:
    test: Measured
    predictions: Predictions
    truth: Truth
    attention: Float[np.ndarray, "predictions parts"]
    photograph: Callable[[int], Photograph]  # of a test image
    rules: Float[np.ndarray, "classes parts"]
    without_rules: Measured | None  # the same weights under a table of ones
    untrained: Measured | None  # the same Pipeline before any training
    untrained_predictions: Predictions | None  # give that figure its interval in a study
    # The rest is in metrics.json too, which docs/training.md explains.
    validation: Measured | None
    part_states: Measured | None
    pieces: dict[str, Measured]
    fusion: dict[str, float]
    sources: dict[str, str]
    cut_by_caps: dict[str, int]
    synthetic: bool
    pairs_trained_on: list[int]
    history: list[dict[str, Any]]
    threshold: float  # the model's suggested one
    verdict: dict[str, Any] | None = None  # its "text" says in plain words what training changed

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(find_mistakes(self.predictions, self.truth), float(self.threshold))

    def metrics(self) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(self)]
        own = {name: getattr(self, name) for name in names[names.index("validation") :]}
        untrained = self.untrained and {setting: self.untrained[setting] for setting in SETTINGS}
        return self.test | {"untrained": untrained, "mistakes": self.diagnosis.summary()} | own
