"""Everything that decides a score: a Pipeline's settings and weights."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference.fusion import Calibration, Scores, Weights, log_total, squeezed
from rbpasta_jax.models.pastanet import PaStaNet
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.prior import network
from rbpasta_jax.settings import Settings
from tfds_hicodet import hico
from tfds_hicodet.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Model:
    settings: Settings
    vocabulary: Vocabulary
    rules: Float[np.ndarray, "classes parts"]
    tables: Mapping[str, np.ndarray]  # for the factors, such as the captions' vectors
    heads: PaStaNet | None = None
    encoder: RegionEncoder | None = None  # without one, the heads see only boxes and poses
    fusion: Mapping[str, float] | None = None  # None for each factor's default weight
    calibration: Calibration | None = None

    @property
    def grounded_rules(self) -> Float[np.ndarray, "classes parts"]:
        """As the factors see them."""
        return self.rules if self.settings.rules.ground else np.ones_like(self.rules)

    @functools.cached_property
    def layout(self) -> dict[str, np.ndarray]:
        """The layout prior's weights, if the model has one."""
        named = ((name.partition("layout."), own) for name, own in self.tables.items())
        return {name: own.astype(np.float32) for (_, _, name), own in named if name}

    def layout_logits(
        self, boxes: Float[np.ndarray, "pairs 2 4"], objects: Int[np.ndarray, " pairs"]
    ) -> network.LayoutLogits | None:
        if not self.layout:
            return None
        rows = self.tables["object_rows"][objects]
        return network.layout_logits(self.layout, boxes, self.layout["objects"][rows])

    def verbs_together(
        self, thing: int
    ) -> tuple[Int[np.ndarray, " own"], Float[np.ndarray, "own own"]]:
        """The object's classes whose verbs the prior knows, and P(column | row) among them."""
        own = np.flatnonzero(self.vocabulary.class_table[:, 1] == thing)
        verbs = self.tables["verb_mixtures"][own].argmax(1)
        ours = np.take(self.vocabulary.verbs, self.vocabulary.class_table[own, 0])
        known = np.take(hico.vocabulary().verbs, verbs) == ours  # not one that only borrows
        return own[known], self.layout["together"][np.ix_(verbs[known], verbs[known])]

    @property
    def threshold(self) -> float:
        return self.calibration.threshold if self.calibration else 0.1

    def predictions(self, scores: Scores, weights: Weights | None = None) -> Predictions:
        weights = weights or self.fusion or scores.defaults
        total = log_total(scores.columns, weights)
        if self.calibration:
            return scores.unscored._replace(scores=self.calibration.probabilities(total))
        # Many captions share one unit of probability; raising the odds keeps a good score near 1.
        gain = len(self.vocabulary.classes) ** (weights.get("caption", 0) / 2)
        product = np.exp(np.minimum(squeezed(total), 80))
        return scores.unscored._replace(scores=gain * product / (1 + (gain - 1) * product))
