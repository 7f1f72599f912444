"""The one way from photographs to scores. It never sees a label."""

import concurrent.futures
import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from etils import epath

from rbpasta_jax import cluster, register
from rbpasta_jax.batching import on_devices
from rbpasta_jax.data.layout import Regions, region_boxes
from rbpasta_jax.data.scenes import Scene, build_scene, choose_things
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.inference import factors  # noqa: F401 (registers them)
from rbpasta_jax.inference.boxes import FindPoses, available_pose_model
from rbpasta_jax.inference.cache import cached
from rbpasta_jax.inference.captions import EmbedBoxes, view_things
from rbpasta_jax.inference.features import DescribeRegions
from rbpasta_jax.inference.finding import Finder, Found
from rbpasta_jax.inference.model import Model
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.inference.scoring import run_heads
from rbpasta_jax.inference.triplets import Triplets, list_candidates
from rbpasta_jax.models.gate import RuleGate
from tfds_hicodet.records import NO_POSES, Detections, Poses
from tfds_hicodet.vocabulary import PERSON


class Pipeline:
    """Each network is loaded when it is first needed, which with a full `cache` is never."""

    def __init__(self, model: Model, cache: epath.Path | None = None) -> None:
        self.model, self._cache, options = model, cache, model.settings
        self._dtype = dtype = cluster.compute_dtype(options.model.dtype)
        for name in options.fusion.factors:
            register.factor[name]  # refuses an unknown one before any slow work
        wanted = sorted({PERSON, *(thing for _, thing in model.vocabulary.class_names)})
        self.finder = Finder(wanted, options.detector, options.candidates.min_score, dtype, cache)
        self._ahead: concurrent.futures.Future | None = None
        self._find_poses = FindPoses(options.detector.pose, dtype)
        self._embed = EmbedBoxes(options.fusion.caption_model, dtype)

    def load_ahead(self) -> None:
        """Readies the caption model on another core, while the detector loads."""
        if self.model.settings.fusion.caption_model:
            blank = Photograph.of(np.zeros((1, 1, 3), np.uint8))
            pool = concurrent.futures.ThreadPoolExecutor(1)
            self._ahead = pool.submit(self._embed, [(blank, np.zeros((0, 4), np.float32))])
            pool.shutdown(wait=False)

    def changed(self, **fields: Any) -> Self:
        """With other fields of the model. The stages that they leave alone stay loaded."""
        other = copy.copy(self)
        other.model = model = dataclasses.replace(self.model, **fields)
        for field, derived in ("heads", "_heads"), ("encoder", "_describe"), ("rules", "gate"):
            if getattr(model, field) is not getattr(self.model, field):
                vars(other).pop(derived, None)
        return other

    @functools.cached_property
    def gate(self) -> RuleGate:
        model = self.model
        return RuleGate(model.rules, model.vocabulary, evidence=model.settings.rules.evidence)

    @functools.cached_property
    def _heads(self) -> Any:
        return on_devices(self.model.heads)

    @functools.cached_property
    def _describe(self) -> DescribeRegions | None:
        encoder = self.model.encoder
        return (
            DescribeRegions(encoder, self.model.settings.backbone, self._dtype) if encoder else None
        )

    def scenes(
        self, photographs: Sequence[Photograph], extra: Sequence[Detections] | None = None
    ) -> list[Scene]:
        """`extra` is for training: boxes to add where the detector missed them."""
        vocabulary, options = self.model.vocabulary, self.model.settings
        bare = [photo for photo in photographs if photo.detections is None]
        detected = iter(self.finder(bare, vocabulary.objects) if bare else ())
        found = [Found(p.detections, None) if p.detections else next(detected) for p in photographs]
        boxes = [own.clipped(p.size) for (own, _), p in zip(found, photographs, strict=True)]
        poses = [photo.poses or NO_POSES for photo in photographs]
        unposed = {}
        for index, photo in enumerate(photographs):
            if photo.poses is None and available_pose_model(options.detector.pose):
                things, _ = choose_things(boxes[index], vocabulary, options.candidates)
                unposed[index] = photo, things.boxes[things.objects == vocabulary.person]
        estimated = cached(self._find_poses, list(unposed.values()), self._cache)
        for index, arrays in zip(unposed, estimated, strict=True):
            poses[index] = Poses(*arrays)
        scenes, correction = [], self.model.tables.get("open_correction")
        for index, (photo, (_, proposals)) in enumerate(zip(photographs, found, strict=True)):
            more = extra[index] if extra else None
            scene = build_scene(
                photo.size, boxes[index], poses[index], vocabulary, options.candidates, more
            )
            if proposals and correction is not None:
                scene = self.finder.corrected(scene, proposals, vocabulary.objects, correction)
            scenes.append(scene)
        return scenes

    def features(self, photographs: Sequence[Photograph], scenes: Sequence[Scene]) -> list[Regions]:
        options = self.model.settings
        is_kept = options.data.cache_features and not options.backbone.trainable
        inputs = list(zip(photographs, map(region_boxes, scenes), strict=True))
        if not self._describe:
            return [
                Regions(*(np.zeros((*own.shape[:-1], 1), "f2") for own in boxes))
                for _, boxes in inputs
            ]
        found = cached(self._describe, inputs, self._cache if is_kept else None)
        return [Regions(*arrays) for arrays in found]

    def triplets(
        self, photographs: Sequence[Photograph], scenes: Mapping[int, Scene]
    ) -> Triplets | None:
        """With each factor's log-scores; None if there is no pair. `scenes` numbers the images."""
        photographs = [
            photo
            for photo, scene in zip(photographs, scenes.values(), strict=True)
            if len(scene.pairs)
        ]
        scenes = {image: scene for image, scene in scenes.items() if len(scene.pairs)}
        if not scenes:
            return None
        candidates, paired = list_candidates(scenes), list(scenes.values())
        classes = slot_classes(self.model.vocabulary)[candidates.objects]
        pairs, slots = np.nonzero(classes != EMPTY)
        layout, logits = self.model.layout_logits(candidates.boxes, candidates.objects), None
        if self.model.heads:
            features = self.features(photographs, paired)
            logits = run_heads(
                self._heads, self.gate, paired, features, layout.parts if layout else None
            )
        vectors = self._vectors(photographs, paired)
        triplets = Triplets(
            self.model,
            scenes,
            candidates,
            pairs,
            slots,
            classes[pairs, slots],
            layout,
            logits,
            vectors,
        )
        return triplets.with_factors(self.model.settings.fusion.factors)

    def _vectors(
        self, photographs: Sequence[Photograph], scenes: Sequence[Scene]
    ) -> np.ndarray | None:
        if not self.model.settings.fusion.caption_model:
            return None
        if self._ahead:
            self._ahead.result()
        new = np.flatnonzero(np.less(self.model.tables.get("object_rows", ()), 0))
        return view_things(self._embed, [*zip(photographs, scenes, strict=True)], new, self._cache)
