"""Training batches. A batch depends on the seed and the step alone, not on hosts or devices."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import UInt8

from rbpasta_jax import cluster
from rbpasta_jax.batching import prefetch, stack
from rbpasta_jax.data.canvas import Canvas
from rbpasta_jax.data.layout import AnyArray, Layout, Regions, drop_poses, mirror
from rbpasta_jax.data.packing import Item
from rbpasta_jax.data.parts import MIRRORED_PART
from rbpasta_jax.data.targets import Targets, sample_pairs
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.rows import Rows

_ROWS_KEPT = 256  # packed and in memory: a small dataset is read only once


class Batch(NamedTuple):
    layout: Layout
    regions: Regions  # features, or boxes if there are images
    targets: Targets
    images: UInt8[AnyArray, "rows height width 3"]  # None if there are features


class Batches:
    def __init__(self, rows: Rows, options: Settings) -> None:
        self._rows, self._config, self._seed = rows, options.train, options.seed
        self._packed = functools.lru_cache(_ROWS_KEPT)(rows.pack)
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
        rows = [all_rows[row] if row < len(all_rows) else None for row in own_rows]
        pixels = None
        if canvas:
            blank = np.zeros((canvas[1], canvas[0], 3), np.uint8)
            pixels = np.stack([blank if r is None else self._rows.pixels(r, canvas) for r in rows])
        layout, regions, targets = stack([self._draw(row, epoch) for row in rows])
        return Batch(layout, regions, targets, pixels)

    def _plan_epoch(self, epoch: int) -> list[tuple[Canvas | None, list[int]]]:
        rng, size, batches = np.random.default_rng([self._seed, epoch]), self._config.batch_rows, []
        for canvas, rows in self._rows.groups.items():
            # Even sizes, because a last batch of one row would be a noisy step.
            for batch in np.array_split(rng.permutation(len(rows)), -(-len(rows) // size)):
                batches.append((canvas, [rows[row] for row in batch]))
        return [batches[i] for i in rng.permutation(len(batches))]

    def _draw(self, row: int | None, epoch: int) -> Item:
        config, (layout, regions, (targets, owners)) = self._config, self._packed(row)
        members = () if row is None else self._rows.members[row]
        rng = np.random.default_rng([self._seed, epoch, 1, *[image for image, _ in members[:1]]])
        choices = [
            [
                np.flatnonzero(targets.counts & kind & (owners == owner))
                for kind in (targets.interacts, ~targets.interacts)
            ]
            for owner in range(len(members))
        ]
        room = config.row_pairs if self._rows.has_pixels else self._rows.capacity.pairs
        ratio = config.negatives_per_positive or room
        # Unsampled pairs give no loss, but stay as rivals, as they are at test time.
        counts = np.zeros_like(targets.counts)
        for positives, negatives in choices:
            counts[sample_pairs(positives, negatives, ratio, room, rng)] = True
        targets = targets._replace(counts=counts)
        if self._rows.has_pixels:  # there each pair costs a pass through a ResNet stage
            kept = np.argsort(~counts, kind="stable")[:room]
            links, union, targets = jax.tree.map(
                lambda x: x[kept], (layout.links, regions.union, targets)
            )
            layout, regions = layout._replace(links=links), regions._replace(union=union)
        dropped = rng.random(self._rows.capacity.people) < config.pose_dropout
        layout, regions = drop_poses(layout, regions, dropped)
        if config.mirror and rng.random() < 0.5:
            layout, regions = mirror(layout, regions)
            targets = targets._replace(attention=targets.attention[:, MIRRORED_PART])
        return Item(layout, regions, targets)
