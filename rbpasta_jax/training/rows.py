"""The training images as rows of one shape: packed features, or one image and its boxes."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Float

from rbpasta_jax import cluster
from rbpasta_jax.data.canvas import Canvas, Canvases
from rbpasta_jax.data.layout import arrange, region_boxes
from rbpasta_jax.data.packing import Capacity, Item, assign_rows, pack
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.slots import slot_classes
from rbpasta_jax.data.targets import Labeller
from rbpasta_jax.data.tiles import tiles
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.training.draws import Batch
from rbpasta_jax.training.labels import Labels, labelled_boxes
from rbpasta_jax.training.splits import Split
from tfds_hicodet.errors import InputError

EMPTY_ROW = -1
_TABLE_MULTIPLE = 32  # of rows, so that the runs of a study share one compiled program


def training_scenes(pipeline: Pipeline, split: Split, labels: Labels) -> dict[int, Scene]:
    """Of the images that have a pair. Each host fills the cache for its own share first."""
    options, images = pipeline.model.settings, list(labels.pairs)
    scenes: dict[int, Scene] = {}
    for is_own, some in (True, cluster.own_share(images)), (False, images):
        for chunk in split.chunks([i for i in some if i not in scenes], "features"):
            extra = [labelled_boxes(labels.pairs[i], pipeline.model.vocabulary) for i in chunk]
            scenes |= zip(chunk, pipeline.scenes(list(chunk.values()), extra), strict=True)
            if is_own and options.data.cache_features and not options.backbone.trainable:
                paired = [image for image in chunk if len(scenes[image].pairs)]
                pipeline.features([chunk[i] for i in paired], [scenes[i] for i in paired])
        cluster.wait_for_all("features")
    if paired := [image for image in images if len(scenes[image].pairs)]:
        return {image: scenes[image] for image in paired}
    raise InputError("no training image has a candidate pair. Check the annotations.")


def _offsets(
    pipeline: Pipeline, split: Split, scenes: dict[int, Scene]
) -> dict[int, Float[np.ndarray, "pairs slots"]]:
    """The scorer's log-odds. Each host fills the cache for its own share first."""
    offsets: dict[int, np.ndarray] = {}
    slots = slot_classes(pipeline.model.vocabulary).shape[1]
    for images in cluster.own_share(list(scenes)), list(scenes):
        for chunk in split.chunks([i for i in images if i not in offsets], "looking"):
            triplets = pipeline.judged([*chunk.values()], {i: scenes[i] for i in chunk})
            assert triplets and triplets.judged
            table = np.zeros((len(triplets.candidates.images), slots), np.float16)
            table[triplets.pairs, triplets.slots] = triplets.judged.rows
            offsets |= {image: table[triplets.candidates.images == image] for image in chunk}
        cluster.wait_for_all("offsets")
    return offsets


class Rows:
    def __init__(
        self,
        pipeline: Pipeline,
        split: Split,
        scenes: dict[int, Scene],
        labels: Labels,
        labeller: Labeller,
    ) -> None:
        # Worker processes get a copy of this object, and have no use for the networks.
        self._features = None if pipeline.model.settings.backbone.trainable else pipeline.features
        self._split, self._scenes = split, scenes
        self._model = dataclasses.replace(pipeline.model, heads=None, encoder=None)
        self._labels, self._labeller, options = labels, labeller, pipeline.model.settings
        self.has_pixels, images = options.backbone.trainable, list(scenes)
        if not self.has_pixels:
            images = np.random.default_rng(0).permutation(images).tolist()
        sizes = {
            (image, tile): Capacity.used_by(item.layout)
            for image in images
            for tile, item in enumerate(
                tiles(Item(arrange(scenes[image]), region_boxes(scenes[image]), ()))
            )
        }
        units = list(sizes)
        # Rows are grouped by canvas, since a batch of pixels has one shape.
        self.groups: dict[Canvas | None, list[int]] = {}
        if self.has_pixels:
            people, things, pairs = np.max(list(sizes.values()), 0).tolist()
            self.capacity = Capacity(people, things, max(pairs, options.train.row_pairs))
            self.members = [[unit] for unit in units]
            assert pipeline.model.encoder
            canvases = Canvases(options.backbone.canvas, pipeline.model.encoder.backbone.stride)
            for row, (image, _) in enumerate(units):
                self.groups.setdefault(canvases.nearest(scenes[image].size), []).append(row)
        else:
            self.capacity = Capacity.of_row(options.train.row_pairs)
            self.members = [
                [units[i] for i in row] for row in assign_rows(sizes.values(), self.capacity)
            ]
            self.groups[None] = list(range(len(self.members)))
        self._offsets = _offsets(pipeline, split, scenes) if options.train.corrects else {}
        self._like = self._item(0, *units[0])

    @functools.cached_property
    def table(self) -> Batch:
        """Every row of features, then at least one that is empty."""
        count, empty = len(self.members), self.load(EMPTY_ROW, None)
        length = (count // _TABLE_MULTIPLE + 1) * _TABLE_MULTIPLE
        table = jax.tree.map(lambda own: np.zeros((length, *own.shape), own.dtype), empty)
        for index in range(count):
            row = jax.tree.leaves(self.load(index, None))
            for whole, own in zip(jax.tree.leaves(table), row, strict=True):
                whole[index] = own
        return table

    def load(self, row: int, canvas: Canvas | None) -> Batch:
        members = [] if row == EMPTY_ROW else self.members[row]
        items = [self._item(owner, *unit) for owner, unit in enumerate(members)]
        layout, regions, (targets, owners) = pack(items, self._like, self.capacity)
        pixels = canvas and np.zeros((canvas[1], canvas[0], 3), np.uint8)
        if canvas and members:
            pixels = self._split.photograph(members[0][0]).resized(canvas)
        return Batch(layout, regions, targets, owners, pixels)

    def _item(self, owner: int, image: int, tile: int) -> Item:
        scene, labels = self._scenes[image], self._labels
        name = self._split.records[image].name
        offsets = self._offsets.get(image)
        targets = self._labeller(name, scene, labels.pairs[image], labels.withheld[image], offsets)
        things = scene.things
        prior = self._model.layout_logits(
            things.boxes[scene.pairs], things.objects[scene.pairs[:, 1]]
        )
        if self._features:
            (regions,) = self._features([self._split.photograph(image)], [scene])
        else:
            regions = region_boxes(scene)
        owners = np.full(len(scene.pairs), owner, np.int32)
        return tiles(
            Item(arrange(scene, prior.parts if prior else None), regions, (targets, owners))
        )[tile]
