"""Runs the heads over every candidate pair. Takes no label."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.layout import Regions, arrange, drop_poses
from rbpasta_jax.data.packing import TILE, Capacity, Item, assign_rows, pack, stack
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.tiles import tiles
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.pastanet import Logits, PaStaNet

_FEW_PAIRS = 32  # a second, small shape, so that one plain photograph is not padded to a crowd


class Candidates(NamedTuple):
    images: Int[np.ndarray, " pairs"]
    objects: Int[np.ndarray, " pairs"]
    members: Int[np.ndarray, "pairs 2"]  # the person, then the object, among the image's things
    boxes: Float[np.ndarray, "pairs 2 4"]
    detector_scores: Float[np.ndarray, "pairs 2"]


class ScoredPairs(NamedTuple):
    candidates: Candidates
    logits: Logits

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)


@functools.cache
def _compiled_heads() -> Callable[..., Logits]:
    options = cluster.small_program_options()
    return jax.jit(PaStaNet.__call__, static_argnames="gate", compiler_options=options)


class Scorer:
    def __init__(self, heads: PaStaNet, gate: RuleGate, config: ConfigDict) -> None:
        self._mesh, self._gate = cluster.local_mesh(), gate
        self._heads = jax.device_put(heads, cluster.replicated(self._mesh))
        self._capacity = Capacity.of_row(config.train.row_pairs)
        self._small = TILE._replace(pairs=_FEW_PAIRS)

    def __call__(
        self, numbers: Sequence[int], scenes: Sequence[Scene], features: Sequence[Regions]
    ) -> ScoredPairs:
        """Scores one or more images, which the result calls by their `numbers`."""
        items = [tile for image in map(_item, numbers, scenes, features) for tile in tiles(image)]
        items = [item for item in items if len(item.per_pair.images)] or items[:1]
        sizes = [Capacity.used_by(item.layout) for item in items]
        is_small = len(items) == 1 and sizes[0].pairs <= _FEW_PAIRS
        capacity = self._small if is_small else self._capacity
        rows = [[items[i] for i in row] for row in assign_rows(sizes, capacity)]
        at_a_time, running = cluster.rows_at_a_time(), []
        rows += [[]] * (-len(rows) % at_a_time)
        for start in range(0, len(rows), at_a_time):
            batch = stack(
                [pack(row, items[0], capacity) for row in rows[start : start + at_a_time]]
            )
            inputs = jax.device_put((batch.layout, batch.regions), cluster.row_sharding(self._mesh))
            logits = _compiled_heads()(self._heads, *inputs, self._gate)
            running.append((batch.layout.links.valid, ScoredPairs(batch.per_pair, logits)))
        valid = np.concatenate([mask for mask, _ in running])
        padded = ScoredPairs.concatenate([scored for _, scored in running])
        images, members = padded.candidates.images[valid], padded.candidates.members[valid]
        order = np.lexsort((members[:, 1], members[:, 0], images))
        return jax.tree.map(lambda array: array[valid][order], padded)


def _item(number: int, scene: Scene, features: Regions) -> Item:
    pairs, things = scene.pairs, scene.things
    images = np.full(len(pairs), number, np.int32)
    candidates = Candidates(
        images,
        things.objects[pairs[:, 1]],
        pairs.astype(np.int32),
        things.boxes[pairs],
        things.scores[pairs],
    )
    inputs = drop_poses(arrange(scene), features, np.zeros(scene.people, bool))
    return Item(*inputs, candidates)
