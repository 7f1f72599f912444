"""Everything that decides a score: a Pipeline's settings and weights."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from rbpasta_jax.models.pastanet import PaStaNet
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.settings import Settings
from tfds_hicodet.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Model:
    settings: Settings
    vocabulary: Vocabulary
    rules: Float[np.ndarray, "classes parts"]
    tables: Mapping[str, np.ndarray]  # for the factors, such as the captions' vectors
    heads: PaStaNet
    encoder: RegionEncoder
    fusion: Mapping[str, float] | None = None  # None for each factor's default weight

    def gain(self, weights: Mapping[str, float]) -> float:
        """Many captions share one unit of probability; this keeps a good score near 1."""
        return len(self.vocabulary.classes) ** (weights.get("caption", 0) / 2)
