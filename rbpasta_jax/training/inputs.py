"""What the runs of a study have in common, read or made once."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from rbpasta_jax.data.zero_shot import unseen_classes
from rbpasta_jax.models.network import load_encoder
from rbpasta_jax.rules.per_image import load_image_rules
from rbpasta_jax.rules.table import table_and_gaps
from rbpasta_jax.settings import Data
from rbpasta_jax.training.splits import Split, open_dataset
from tfds_hicodet.dataset import Dataset

Made = TypeVar("Made")


class Inputs:
    def __init__(self) -> None:
        self._dataset, self.split = functools.cache(open_dataset), functools.cache(Split)
        self.table = functools.cache(table_and_gaps)
        self.image_rules = functools.cache(load_image_rules)
        self.unseen, self.encoder = functools.cache(unseen_classes), functools.cache(load_encoder)
        self._latest: dict[Hashable, tuple[Any, Any]] = {}

    def reuse(self, slot: Hashable, key: Any, make: Callable[[], Made]) -> Made:
        """What the run before made, if its `key` was the same. Only the latest is kept."""
        if slot not in self._latest or self._latest[slot][0] != key:
            self._latest.pop(slot, None)
            self._latest[slot] = key, make()
        return self._latest[slot][1]

    def dataset_of(self, data: Data) -> Dataset:
        return self._dataset(data._replace(pairs_per_verb=0, validation_fold=0, unseen=""))
