"""The boxes of wanted objects: DETR's, and OWL-ViT's for the objects that DETR does not know."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbpasta_jax import settings
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.detection.coco_writer import category_ids
from rbpasta_jax.stages.boxes_and_poses import FindBoxes, named
from rbpasta_jax.stages.cache import Arrays, Cache, cached
from rbpasta_jax.stages.new_objects import (
    EmbedObjects,
    ProposeBoxes,
    Queries,
    as_scores,
    classify,
)
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet import hico
from tfds_hicodet.boxes import iou
from tfds_hicodet.errors import InputError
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
        cache: Cache,
    ) -> None:
        self._wanted, self._options = wanted, options
        self._threshold, self._dtype, self._cache = threshold, dtype, cache
        self.closed = FindBoxes(options, threshold, dtype)

    @property
    def labels(self) -> list[str]:
        """DETR's config fills the gaps in COCO's ids with names that it never learned, like hat."""
        learned = category_ids(labels := self.closed.labels)
        return [name if index in learned else "n/a" for index, name in enumerate(labels)]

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
        stage, root = EmbedObjects(self._options.open), self._cache.root or cache_dir()
        return np.concatenate(cached(stage, self.open_objects, root))

    @functools.cached_property
    def _propose(self) -> ProposeBoxes:
        return ProposeBoxes(self._options.open, self.open_objects, self.queries, self._dtype)

    def proposals(self, photographs: Sequence[Photograph]) -> list[Arrays]:
        return self._cache(self._propose, photographs) if photographs else []

    def closed_boxes(
        self, photographs: Sequence[Photograph], objects: Sequence[str]
    ) -> list[Detections]:
        """DETR's boxes of `objects`, numbered by it."""
        return [named(own, objects) for own in self._cache(self.closed, photographs)]

    def with_open_boxes(
        self, closed: Detections, proposals: Arrays, objects: Sequence[str]
    ) -> Detections:
        numbers = np.array([objects.index(name) for name in self.open_objects], int)
        more = classify(proposals, self.queries)
        more = more._replace(objects=numbers[more.objects]).take(more.scores > self._threshold)
        return Detections(*map(np.concatenate, zip(closed, more, strict=True)))

    def corrected(
        self, scene: Scene, proposals: Arrays, objects: Sequence[str], correction: np.ndarray
    ) -> Scene:
        """Only scores change, so that what is cached about the boxes outlasts any new label."""
        numbers = np.array([objects.index(name) for name in self.open_objects])
        (boxes, vectors), things, own = proposals, scene.things, correction[numbers]
        scores = as_scores(vectors.astype(np.float32) @ (self.queries + own[:, :-1]).T + own[:, -1])
        overlaps = iou(things.boxes[:, None], boxes.clip(0, np.tile(scene.size, 2)))
        rows, columns = np.nonzero(
            (things.objects[:, None] == numbers) & (overlaps.max(1) > 0.999)[:, None]
        )
        changed = things.scores.copy()
        changed[rows] = scores[overlaps.argmax(1)[rows], columns]
        return scene._replace(things=things._replace(scores=changed))
