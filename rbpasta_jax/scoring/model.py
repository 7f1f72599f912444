"""Everything that decides a score: a Pipeline's settings and weights."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.models.pastanet import PaStaNet
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.prior import network
from rbpasta_jax.scoring.fusion import Calibration, Scores, Weights, log_total, squeezed
from rbpasta_jax.settings import Settings
from tfds_hicodet.vocabulary import Vocabulary

KNOWLEDGE = "knowledge"  # the factor that is the scorer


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
    scorer: Mapping[str, float] | None = None  # the weight of each of its terms

    @property
    def has_views(self) -> bool:
        return "questions" in self.tables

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

    @property
    def threshold(self) -> float:
        return self.calibration.threshold if self.calibration else 0.1

    def probabilities(
        self, totals: Float[np.ndarray, "*rows"], weights: Weights | None = None
    ) -> Float[np.ndarray, "*rows"]:
        if self.calibration:
            return self.calibration.probabilities(totals)
        if self.scorer:  # then the totals are log-odds already
            return Calibration(1, 0, self.threshold).probabilities(totals)
        # Many captions share one unit of probability; raising the odds keeps a good score near 1.
        power = (weights or self.fusion or {}).get("caption", "captions" in self.tables) / 2
        gain = len(self.vocabulary.classes) ** power
        product = np.exp(np.minimum(squeezed(totals), 80))
        return gain * product / (1 + (gain - 1) * product)

    def predictions(self, scores: Scores, weights: Weights | None = None) -> Predictions:
        weights = weights or self.fusion or scores.defaults
        totals = log_total(scores.columns, weights)
        return scores.unscored._replace(scores=self.probabilities(totals, weights))
