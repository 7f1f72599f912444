"""Training batches. A batch depends on the seed and the step alone, not on hosts or devices."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import UInt8
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.canvas import Canvas, Canvases
from rbpasta_jax.data.layout import (
    AnyArray,
    Layout,
    Regions,
    arrange,
    drop_poses,
    mirror,
    region_boxes,
)
from rbpasta_jax.data.packing import Capacity, Item, assign_rows, pack, stack
from rbpasta_jax.data.parts import MIRRORED_PART
from rbpasta_jax.data.prefetch import prefetch
from rbpasta_jax.data.targets import Labeller, Targets, sample_pairs
from rbpasta_jax.training.selection import Selection
from rbpasta_jax.training.splits import FeatureSource, Split
from tfds_hicodet.errors import InputError

Row = tuple[int, ...]  # the images in it
_ROWS_KEPT = 256  # packed and in memory: a small dataset is read only once


class Batch(NamedTuple):
    layout: Layout
    regions: Regions  # features, or boxes if there are images
    targets: Targets
    images: UInt8[AnyArray, "rows height width 3"]  # None if there are features


class Batches:
    """With `features`, each row packs several images; without, it is one image with its pixels."""

    def __init__(
        self,
        split: Split,
        features: FeatureSource | None,
        selection: Selection,
        labeller: Labeller,
        canvases: Canvases,
        config: ConfigDict,
    ) -> None:
        self._split, self._features, self._labeller = split, features, labeller
        self._visible, self._config, self._seed = selection.visible, config.train, config.seed
        images = selection.training[split.capacities[selection.training, 2] > 0]
        if not images.size:
            raise InputError("no training image has a candidate pair. Check the annotations.")
        self.images_per_epoch = len(images)
        # Rows are grouped by canvas, since a batch of pixels has one shape.
        self._groups: dict[Canvas | None, list[Row]] = {}
        if features:
            self._capacity = Capacity.of_row(config.train.row_pairs)
            images = np.random.default_rng(self._seed).permutation(images)
            rows = assign_rows(split.capacities[images].tolist(), self._capacity)
            self._groups[None] = [tuple(images[row].tolist()) for row in rows]
        else:
            one_image = Capacity(*split.capacities[images].max(0).tolist())
            self._capacity = one_image._replace(pairs=max(one_image.pairs, config.train.row_pairs))
            for image in images.tolist():
                self._groups.setdefault(canvases.nearest(split.sizes[image]), []).append((image,))
        self._like = self._item(images[0])
        self._packed = functools.lru_cache(_ROWS_KEPT)(self._pack)
        self._epoch = functools.lru_cache(2)(self._plan_epoch)
        self.steps_per_epoch = len(self._epoch(0))

    def stream(self, steps: range, mesh: Mesh) -> Iterator[Batch]:
        """Empty rows pad the batch to the devices, and each host reads only its own rows."""
        multiple = mesh.size * self._config.accumulate
        own_rows = cluster.local_rows(mesh, -(-self._config.batch_rows // multiple) * multiple)
        place = functools.partial(
            jax.make_array_from_process_local_data, cluster.row_sharding(mesh)
        )
        return prefetch(steps, lambda step: jax.tree.map(place, self.load(step, own_rows)))

    def load(self, step: int, own_rows: list[int]) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        canvas, all_rows = self._epoch(epoch)[position]
        rows = [all_rows[row] if row < len(all_rows) else () for row in own_rows]
        pixels = None
        if canvas:
            blank = np.zeros((canvas[1], canvas[0], 3), np.uint8)
            pixels = np.stack([self._split.pixels(r[0])(canvas) if r else blank for r in rows])
        layout, regions, targets = stack([self._draw(row, epoch) for row in rows])
        return Batch(layout, regions, targets, pixels)

    def _plan_epoch(self, epoch: int) -> list[tuple[Canvas | None, list[Row]]]:
        rng, size, batches = np.random.default_rng([self._seed, epoch]), self._config.batch_rows, []
        for canvas, rows in self._groups.items():
            # Even sizes, because a last batch of one row would be a noisy step.
            for batch in np.array_split(rng.permutation(len(rows)), -(-len(rows) // size)):
                batches.append((canvas, [rows[row] for row in batch]))
        return [batches[i] for i in rng.permutation(len(batches))]

    def _item(self, image: int) -> Item:
        scene, truth = self._split.labelled_scene(image)
        targets = self._labeller(self._split.names[image], scene, truth, self._visible[image])
        regions = self._features([image])[0] if self._features else region_boxes(scene)
        return Item(arrange(scene), regions, targets)

    def _pack(self, row: Row) -> tuple[Item, list[list[np.ndarray]]]:
        """What is the same in every epoch: the row, and each image's positives and negatives."""
        items, start, choices = [self._item(image) for image in row], 0, []
        for _, _, targets in items:
            kinds = (targets.interacts, ~targets.interacts)
            choices.append([start + np.flatnonzero(targets.counts & kind) for kind in kinds])
            start += len(targets.counts)
        return pack(items, self._like, self._capacity), choices

    def _draw(self, row: Row, epoch: int) -> Item:
        config, ((layout, regions, targets), choices) = self._config, self._packed(row)
        rng = np.random.default_rng([self._seed, epoch, 1, *row[:1]])
        room = self._capacity.pairs if self._features else config.row_pairs
        ratio = config.negatives_per_positive or room
        # Unsampled pairs give no loss, but stay as rivals, as they are at test time.
        counts = np.zeros_like(targets.counts)
        for positives, negatives in choices:
            counts[sample_pairs(positives, negatives, ratio, room, rng)] = True
        targets = targets._replace(counts=counts)
        if not self._features:  # there each pair costs a pass through a ResNet stage
            kept = np.argsort(~counts, kind="stable")[:room]
            links, union, targets = jax.tree.map(
                lambda x: x[kept], (layout.links, regions.union, targets)
            )
            layout, regions = layout._replace(links=links), regions._replace(union=union)
        dropped = rng.random(self._capacity.people) < config.pose_dropout
        layout, regions = drop_poses(layout, regions, dropped)
        if config.mirror and rng.random() < 0.5:
            layout, regions = mirror(layout, regions)
            targets = targets._replace(attention=targets.attention[:, MIRRORED_PART])
        return Item(layout, regions, targets)
