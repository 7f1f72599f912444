"""The one loop that feeds a network on this host's devices, and the reading ahead of it."""

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from tqdm import tqdm

from rbpasta_jax import cluster

Loaded = TypeVar("Loaded")


def prefetch(
    keys: Sequence[Any], load: Callable[[Any], Loaded], workers: int = 0
) -> Iterator[Loaded]:
    """`load` of each key, in order, from Grain's threads or its `workers` processes."""
    if len(keys) < 2:
        return map(load, keys)
    import grain  # slow to import, and one photograph does not need it

    threads = 8 if cluster.on_accelerator() else 1  # more would only take a CPU model's cores
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    loaded = grain.MapDataset.source(keys).map(load).to_iter_dataset(options)
    return iter(loaded.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else loaded)


def stack(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def on_devices(network: Any) -> Any:
    with jax.set_mesh(None):
        return jax.device_put(network, cluster.replicated(cluster.local_mesh()))


def run_in_batches(
    network: Callable[..., Any], load: Callable[[int], Any], shapes: Sequence[Hashable]
) -> list[Any]:
    """The output of `network(shape, *load(i))` for each item, batched with those of its shape.

    No other host's devices are used, so the hosts of a job may call it independently.
    """
    rows, mesh = cluster.rows_at_a_time(), cluster.local_mesh()
    groups: dict[Hashable, list[int]] = {}
    for item, shape in enumerate(shapes):
        groups.setdefault(shape, []).append(item)
    batches = [some[at : at + rows] for some in groups.values() for at in range(0, len(some), rows)]

    def start(batch: list[int], examples: list[Any]) -> Any:
        filled = stack(examples + examples[:1] * (rows - len(examples)))
        with jax.set_mesh(mesh):  # in place of any mesh of the whole job
            return network(shapes[batch[0]], *jax.device_put(filled, cluster.row_sharding(mesh)))

    def read(batch: list[int]) -> list[Any]:
        return list(map(load, batch))

    # A CPU has no core to spare for a reader, and loads each batch while the one before runs.
    loaded = prefetch(batches, read) if cluster.on_accelerator() else map(read, batches)
    running = map(start, batches, loaded)
    # Pairing each batch with the next keeps the devices busy while one is copied out.
    paired = itertools.pairwise(itertools.chain(running, [None]))
    results: dict[int, Any] = {}
    shown = tqdm(batches, leave=False, disable=None, unit="batch", delay=5)  # as for a crowd
    for batch, (outputs, _) in zip(shown, paired, strict=True):
        pick = functools.partial(jax.tree.map, tree=jax.device_get(outputs))
        results |= {item: pick(operator.itemgetter(row)) for row, item in enumerate(batch)}
    return [results[item] for item in range(len(shapes))]
