"""Runs a network on this host's devices, always at one batch size."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rbpasta_jax import cluster
from rbpasta_jax.pretrained import compiling


class LocalRunner:
    """Uses no other host's devices, so the hosts of a job may call it independently."""

    def __init__(self, network: Callable[..., Any]):
        self.batch_size, self._mesh = cluster.rows_at_a_time(), cluster.local_mesh()
        with jax.set_mesh(self._mesh):
            self.network = jax.device_put(network, cluster.replicated(self._mesh))

    def start(self, examples: Sequence[tuple[np.ndarray, ...]]) -> Callable[[], Any]:
        """Starts on examples of one shape. The result waits for their stacked outputs."""
        sharding = cluster.row_sharding(self._mesh)
        padded = [*examples, *[examples[0]] * (-len(examples) % self.batch_size)]
        outputs, count = [], len(examples)
        with jax.set_mesh(self._mesh):  # in place of any mesh of the whole job
            for first in range(0, len(padded), self.batch_size):
                columns = zip(*padded[first : first + self.batch_size], strict=True)
                batch = jax.device_put([np.stack(column) for column in columns], sharding)
                outputs.append(_apply(self.network, *batch))
        return lambda: jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)


@compiling.jit
def _apply(network: Callable[..., Any], *batch: jax.Array) -> Any:
    return network(*batch)
