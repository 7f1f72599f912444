"""Runs the heads over every candidate pair. Takes no label."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float

from rbpasta_jax import cluster
from rbpasta_jax.batching import run_in_batches
from rbpasta_jax.data.layout import Regions, arrange
from rbpasta_jax.data.packing import TILE, Capacity, Item, assign_rows, pack
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.tiles import tiles
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.pastanet import Logits, PaStaNet

_ROW = Capacity.of_row(160)
_SMALL_ROW = TILE._replace(pairs=32)  # so that one plain photograph is not padded to a crowd


@functools.cache
def _compiled_heads() -> Callable[..., Logits]:
    options = cluster.small_program_options()
    return jax.jit(PaStaNet.__call__, static_argnames="gate", compiler_options=options)


def run_heads(
    heads: PaStaNet,
    gate: RuleGate,
    scenes: Sequence[Scene],
    features: Sequence[Regions],
    attention: Float[np.ndarray, "pairs parts"] | None,
) -> Logits:
    """For the pairs of all scenes, one after another. Each scene must have a pair."""
    items, count = [], 0
    for scene, regions in zip(scenes, features, strict=True):
        pairs = np.arange(count, count := count + len(scene.pairs))
        layout = arrange(scene, None if attention is None else attention[pairs])
        items += tiles(Item(layout, regions._replace(parts=regions.parts[:, 0]), pairs))
    capacity = _SMALL_ROW if len(items) == 1 and count <= _SMALL_ROW.pairs else _ROW
    members = assign_rows([Capacity.used_by(item.layout) for item in items], capacity)

    def load(row: int) -> Item:
        return pack([items[index] for index in members[row]], items[0], capacity)

    rows = run_in_batches(
        lambda _, layout, regions, __: _compiled_heads()(heads, layout, regions, gate),
        load,
        [capacity] * len(members),
    )
    numbers = [np.concatenate([items[index].per_pair for index in row]) for row in members]
    order = np.argsort(np.concatenate(numbers))

    def join(*padded: np.ndarray) -> np.ndarray:
        return np.concatenate([a[: len(n)] for a, n in zip(padded, numbers, strict=True)])[order]

    return jax.tree.map(join, *rows)
