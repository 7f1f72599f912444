"""The boxes of wanted objects: DETR's, and OWL-ViT's for the objects that DETR does not know."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from rbpasta_jax import settings
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.inference.boxes import FindBoxes, named
from rbpasta_jax.inference.cache import Arrays, cached
from rbpasta_jax.inference.open_boxes import EmbedObjects, ProposeBoxes, Queries, classify
from rbpasta_jax.inference.photograph import Photograph
from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.records import Detections
from tfds_hicodet.vocabulary import PERSON

log = logging.getLogger(__name__)


class Finder:
    def __init__(
        self,
        wanted: Sequence[str],
        options: settings.Detector,
        threshold: float,
        dtype: Any,
        cache: epath.Path | None,
    ) -> None:
        self._wanted, self._options = wanted, options
        self._threshold, self._dtype, self._cache = threshold, dtype, cache
        self.closed = FindBoxes(options, threshold, dtype)

    @property
    def labels(self) -> list[str]:
        return list(map(normalise, self.closed.network.labels))

    @functools.cached_property
    def open_objects(self) -> list[str]:
        """Those left to OWL-ViT."""
        labels, coco = set(self.labels), hico.coco_objects().values()
        unknown = [name for name in self._wanted if name not in labels]
        outside = [name for name in unknown if name not in coco and self._options.open]
        if lost := [name for name in unknown if name not in outside]:
            message = f"{self._options.name} cannot detect {', '.join(lost)}."
            if PERSON in lost or {*lost, PERSON} >= {*self._wanted}:
                raise InputError(f"{message} Give detections, or a detector trained on them.")
            log.warning("%s Their classes will not be found.", message)
        return outside

    def needs_open_detector(self) -> bool:
        """Without loading any network where COCO has every object."""
        is_coco = set(self._wanted) <= set(hico.coco_objects().values())
        return bool(self._options.open and not is_coco and self.open_objects)

    @functools.cached_property
    def queries(self) -> Queries:
        return np.concatenate(
            cached(EmbedObjects(self._options.open), self.open_objects, self._cache or cache_dir())
        )

    @functools.cached_property
    def _propose(self) -> ProposeBoxes:
        return ProposeBoxes(self._options.open, self.open_objects, self.queries, self._dtype)

    def proposals(self, photographs: Sequence[Photograph]) -> list[Arrays]:
        return cached(self._propose, photographs, self._cache)

    def __call__(
        self,
        photographs: Sequence[Photograph],
        objects: Sequence[str],
        correction: np.ndarray | None = None,
    ) -> list[Detections]:
        """Those of `objects`, numbered by it. `correction` has a row for each."""
        numbers = np.array([objects.index(name) for name in self.open_objects], int)
        found = [named(own, objects) for own in cached(self.closed, photographs, self._cache)]
        for index, proposals in enumerate(self.proposals(photographs) if numbers.size else ()):
            more = classify(
                proposals, self.queries, None if correction is None else correction[numbers]
            )
            more = more._replace(objects=numbers[more.objects]).take(more.scores > self._threshold)
            found[index] = Detections(*map(np.concatenate, zip(found[index], more, strict=True)))
        return found
