"""The one way from photographs to scores. It never sees a label."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from etils import epath
from jaxtyping import Float

from rbpasta_jax import cluster, register
from rbpasta_jax.batching import on_devices
from rbpasta_jax.data.layout import Regions, region_boxes
from rbpasta_jax.data.scenes import Scene, build_scene, choose_things
from rbpasta_jax.data.slots import EMPTY, slot_classes
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.scoring import (
    factors,  # noqa: F401 (registers them)
    scorer,
)
from rbpasta_jax.scoring.heads import run_heads
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.triplets import Triplets, list_candidates
from rbpasta_jax.stages.box_vectors import EmbedBoxes
from rbpasta_jax.stages.boxes_and_poses import FindPoses, available_pose_model
from rbpasta_jax.stages.cache import Arrays, Cache, cached
from rbpasta_jax.stages.finder import Finder
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.stages.region_features import DescribeRegions
from rbpasta_jax.stages.views import EmbedViews, person_views
from tfds_hicodet.records import NO_POSES, Detections, Poses
from tfds_hicodet.vocabulary import NO_OBJECT, PERSON


class Pipeline:
    """Each network is loaded when it is first needed, which with a full `cache` is never."""

    def __init__(self, model: Model, cache: epath.Path | None = None) -> None:
        self.model, self._cache, options = model, Cache(cache), model.settings
        self._dtype = dtype = cluster.compute_dtype(options.model.dtype)
        for name in options.fusion.factors:
            register.factor[name]  # refuses an unknown one before any slow work
        self.finder = self._new_finder()
        self._find_poses = FindPoses(options.detector.pose, dtype)
        self._embed = EmbedViews(options.fusion.caption_model, dtype)

    def _new_finder(self) -> Finder:
        options, names = self.model.settings, self.model.vocabulary.class_names
        wanted = sorted({PERSON, *(thing for _, thing in names)} - {NO_OBJECT})
        least = options.candidates.min_score
        return Finder(wanted, options.detector, least, self._dtype, self._cache)

    def changed(self, **fields: Any) -> Self:
        """With other fields of the model. The stages that they leave alone stay loaded."""
        other = copy.copy(self)
        other.model = model = dataclasses.replace(self.model, **fields)
        for field, derived in ("heads", "_heads"), ("encoder", "_describe"), ("rules", "gate"):
            if getattr(model, field) is not getattr(self.model, field):
                vars(other).pop(derived, None)
        return other

    def asking(self, model: Model) -> Self:
        """For another model with the same detector. It shares what this one has loaded and seen."""
        other = self.changed(**{f.name: getattr(model, f.name) for f in dataclasses.fields(model)})
        other.finder = other._new_finder()
        other.finder.closed = self.finder.closed
        if (
            name := model.settings.fusion.caption_model
        ) != self.model.settings.fusion.caption_model:
            other._embed = EmbedViews(name, self._dtype)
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
        boxes, proposals = self._boxes(photographs, is_training=extra is not None)
        poses = [photo.poses or NO_POSES for photo in photographs]
        unposed = {}
        for index, photo in enumerate(photographs):
            if photo.poses is None and available_pose_model(options.detector.pose):
                unposed[index] = photo, self._people(boxes[index])
        estimated = self._cache(self._find_poses, list(unposed.values()))
        for index, arrays in zip(unposed, estimated, strict=True):
            poses[index] = Poses(*arrays)
        scenes, correction = [], self.model.tables.get("open_correction")
        for index, photo in enumerate(photographs):
            more = extra[index] if extra else None
            scene = build_scene(
                photo.size, boxes[index], poses[index], vocabulary, options.candidates, more
            )
            if index in proposals and correction is not None:
                own = proposals[index]
                scene = self.finder.corrected(scene, own, vocabulary.objects, correction)
            scenes.append(scene)
        return scenes

    def _boxes(
        self, photographs: Sequence[Photograph], *, is_training: bool
    ) -> tuple[list[Detections], dict[int, Arrays]]:
        """Also OWL-ViT's proposals, for the photographs that it ran on."""
        objects, boxes = self.model.vocabulary.objects, [own.detections for own in photographs]
        bare = {index: own for index, own in enumerate(photographs) if own.detections is None}
        wanted = bare if bare and self.finder.open_objects else {}
        for index, own in zip(
            bare, self.finder.closed_boxes([*bare.values()], objects), strict=True
        ):
            boxes[index] = own
        found = [
            own.take(own.objects < len(objects)).clipped(photo.size)  # a caller may number more
            for own, photo in zip(cast(list[Detections], boxes), photographs, strict=True)
        ]
        if wanted and self.model.has_views and self.model.scorer and not is_training:
            views = self._views([(own, self._people(found[i])) for i, own in wanted.items()])
            names = self.finder.open_objects
            wanted = {
                index: own
                for (index, own), seen in zip(bare.items(), views, strict=True)
                if scorer.may_involve(self.model, seen, names)
            }
        proposals = dict(zip(wanted, self.finder.proposals([*wanted.values()]), strict=True))
        for index, proposed in proposals.items():
            more = self.finder.with_open_boxes(found[index], proposed, objects)
            found[index] = more.clipped(photographs[index].size)
        return found, proposals

    def _people(self, boxes: Detections) -> Float[np.ndarray, "people 4"]:
        things, _ = choose_things(boxes, self.model.vocabulary, self.model.settings.candidates)
        return things.boxes[things.objects == self.model.vocabulary.person]

    def _views(
        self, people: Sequence[tuple[Photograph, Float[np.ndarray, "people 4"]]]
    ) -> list[Float[np.ndarray, "people width"]]:
        views = [view for photo, boxes in people for view in person_views(photo, boxes)]
        vectors = np.zeros((len(views), self.model.tables["questions"].shape[1]), np.float32)
        for row, (vector,) in zip(vectors, self._cache(self._embed, views), strict=True):
            row[:] = vector
        return np.split(vectors, np.cumsum([len(boxes) for _, boxes in people])[:-1])

    def features(self, photographs: Sequence[Photograph], scenes: Sequence[Scene]) -> list[Regions]:
        options = self.model.settings
        is_kept = options.data.cache_features and not options.backbone.trainable
        inputs = list(zip(photographs, map(region_boxes, scenes), strict=True))
        if not self._describe:
            return [
                Regions(*(np.zeros((*own.shape[:-1], 1), "f2") for own in boxes))
                for _, boxes in inputs
            ]
        found = (
            self._cache(self._describe, inputs) if is_kept else cached(self._describe, inputs, None)
        )
        return [Regions(*arrays) for arrays in found]

    def judged(
        self, photographs: Sequence[Photograph], scenes: Mapping[int, Scene]
    ) -> Triplets | None:
        """Before the heads and factors; None if there is nobody. `scenes` numbers the images."""
        seen = [own for own in zip(photographs, scenes.values(), strict=True) if own[1].people]
        if not (scenes := {image: scene for image, scene in scenes.items() if scene.people}):
            return None
        model, (people, candidates) = self.model, list_candidates(scenes)
        classes = slot_classes(model.vocabulary)[candidates.objects]
        pairs, slots = np.nonzero(classes != EMPTY)
        layout = model.layout_logits(candidates.boxes, candidates.objects)
        triplets = Triplets(
            model, scenes, people, candidates, pairs, slots, classes[pairs, slots], layout
        )
        if model.has_views:
            views = self._views([(photo, own.things.boxes[: own.people]) for photo, own in seen])
            triplets = dataclasses.replace(triplets, views=np.concatenate(views))
        if model.scorer:
            triplets = dataclasses.replace(triplets, judged=scorer.judge(triplets))
        return triplets

    def triplets(
        self, photographs: Sequence[Photograph], scenes: Mapping[int, Scene]
    ) -> Triplets | None:
        """As `judged`, with each factor's log-scores."""
        if not (triplets := self.judged(photographs, scenes)):
            return None
        seen = [own for own in zip(photographs, scenes.values(), strict=True) if own[1].people]
        paired = [own for own in seen if len(own[1].pairs)]
        if self.model.heads and paired:
            some, theirs = zip(*paired, strict=True)
            attention = triplets.layout.parts if triplets.layout else None
            features = self.features(some, theirs)
            logits = run_heads(self._heads, self.gate, theirs, features, attention)
            triplets = dataclasses.replace(triplets, logits=logits)
        if "captions" in self.model.tables:
            boxes = [(photo, region_boxes(scene).thing) for photo, scene in seen]
            found = self._cache(EmbedBoxes(self._embed), boxes)
            vectors = np.concatenate([(own[:1] + own[1:]) / 2 for (own,) in found])
            triplets = dataclasses.replace(triplets, box_vectors=vectors)
        return triplets.with_factors(self.model.settings.fusion.factors)
