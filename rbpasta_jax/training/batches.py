"""Training batches. A batch depends on the seed and the step alone, not on hosts or devices."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from rbpasta_jax import cluster
from rbpasta_jax.batching import prefetch, stack
from rbpasta_jax.data.canvas import Canvas
from rbpasta_jax.data.layout import AnyArray
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.draws import Batch
from rbpasta_jax.training.rows import EMPTY_ROW, Rows

_STEPS_A_CALL = 50


class Feed(NamedTuple):
    """The input of one call: a batch, or the whole table and the rows of several steps."""

    rows: Batch
    plan: Int[AnyArray, "steps batch"]  # None with a batch


class Batches:
    def __init__(self, rows: Rows, options: Settings) -> None:
        self._rows, self._train, self._seed = rows, options.train, options.seed
        self._workers = options.data.workers if rows.has_pixels else 0
        self._epochs: dict[int, list[tuple[Canvas | None, np.ndarray]]] = {}
        self.steps_per_epoch = len(self._epoch(0))
        self.images_per_epoch = len({image for row in rows.members for image, _ in row})
        size = len(rows.members) * sum(
            x.nbytes for x in jax.tree.leaves(rows.load(EMPTY_ROW, None))
        )
        self.has_table = not rows.has_pixels and size <= options.data.table_gb * 1e9
        self.steps_a_call = _STEPS_A_CALL if self.has_table else 1

    def feeds(self, spans: Sequence[range], mesh: Mesh) -> Iterator[Feed]:
        """One for each span of steps. Empty rows pad a batch to the devices."""
        multiple = mesh.size * self._train.accumulate
        width = -(-self._train.batch_rows // multiple) * multiple
        if self.has_table and spans:
            table = cluster.replicate(self._rows.table, mesh)
            for span in spans:
                plan = np.full((_STEPS_A_CALL, width), EMPTY_ROW, np.int32)
                plan[: len(span)] = [self._plan(step, width)[1] for step in span]
                yield Feed(table, plan)
            return
        # Each host reads only its own rows.
        load = functools.partial(self.load, width=width, own=cluster.local_rows(mesh, width))
        place = functools.partial(
            jax.make_array_from_process_local_data, cluster.row_sharding(mesh)
        )
        for batch in prefetch([span.start for span in spans], load, self._workers):
            yield Feed(jax.tree.map(place, batch), None)

    def load(self, step: int, width: int, own: Sequence[int]) -> Batch:
        canvas, rows = self._plan(step, width)
        return stack([self._rows.load(rows[place], canvas) for place in own])

    def _plan(self, step: int, width: int) -> tuple[Canvas | None, list[int]]:
        epoch, position = divmod(step, self.steps_per_epoch)
        canvas, rows = self._epoch(epoch)[position]
        return canvas, rows.tolist() + [EMPTY_ROW] * (width - len(rows))

    def _epoch(self, epoch: int) -> list[tuple[Canvas | None, np.ndarray]]:
        if (batches := self._epochs.get(epoch)) is None:
            rng, size = np.random.default_rng([self._seed, epoch]), self._train.batch_rows
            # Even sizes, because a last batch of one row would be a noisy step.
            batches = [
                (canvas, batch)
                for canvas, rows in self._rows.groups.items()
                for batch in np.array_split(rng.permutation(rows), -(-len(rows) // size))
            ]
            batches = [batches[i] for i in rng.permutation(len(batches))]
            self._epochs = {epoch: batches}
        return batches
