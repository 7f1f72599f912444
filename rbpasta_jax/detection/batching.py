"""Runs a network on this host's devices, always at one batch size."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rbpasta_jax import cluster
from rbpasta_jax.data.packing import stack
from rbpasta_jax.pretrained import compiling


def place_batch(examples: Sequence[Any]) -> Any:
    """Stacks examples of one shape on this host's devices. Repeats fill the batch."""
    padding = [examples[0]] * (cluster.rows_at_a_time() - len(examples))
    return jax.device_put(stack([*examples, *padding]), cluster.row_sharding(cluster.local_mesh()))


class LocalRunner:
    """Uses no other host's devices, so the hosts of a job may call it independently."""

    def __init__(self, network: Callable[..., Any]):
        self.batch_size, self._mesh = cluster.rows_at_a_time(), cluster.local_mesh()
        with jax.set_mesh(self._mesh):
            self.network = jax.device_put(network, cluster.replicated(self._mesh))

    def start(self, examples: Sequence[tuple[np.ndarray, ...]]) -> Callable[[], Any]:
        """Starts on examples of one shape. The result waits for their stacked outputs."""
        size, count = self.batch_size, len(examples)
        with jax.set_mesh(self._mesh):  # in place of any mesh of the whole job
            outputs = [
                _apply(self.network, *place_batch(examples[first : first + size]))
                for first in range(0, count, size)
            ]
        return lambda: jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)


@compiling.jit
def _apply(network: Callable[..., Any], *batch: jax.Array) -> Any:
    return network(*batch)
