"""Memory and traffic of the paper network's training step on 1 to 256 devices, one image each.

Read from programs compiled for SIMULATED CPU devices. Nothing is run.
"""

import argparse
import math
import re
import tempfile
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from benchmarks.paper_network import paper_experiment
from rbpasta_jax import cluster
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.training.batches import Feed
from rbpasta_jax.training.step import Constants, TrainStep

_COLLECTIVE = re.compile(
    r" = (.*) (?:all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)\("
)
_ARRAY = re.compile(r"[a-z]+(\d+)\[([\d,]*)\]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 8, 64, 256])
    parser.add_argument("--model-axis", type=int, default=4)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(arguments.devices))
    with tempfile.TemporaryDirectory() as folder:
        experiment = paper_experiment(arguments.data, folder, people=8, objects=9)
        network, batch = experiment.network(), experiment.batches().load(0, 1, [0])
    meshes = []
    for devices in arguments.devices:
        grid = np.array(jax.devices()[:devices]).reshape(
            -1, math.gcd(devices, arguments.model_axis)
        )
        mesh = Mesh(grid, cluster.AXES)
        step = TrainStep(
            network, experiment.untrained.gate, mesh, experiment.settings.train, (1, 1)
        )
        program: Any = step.run.lower(*_abstract_arguments(step, network, batch, mesh)).compile()
        memory = program.memory_analysis()
        exchanged = _ARRAY.findall(" ".join(_COLLECTIVE.findall(program.as_text())))
        meshes.append(
            {
                "mesh": grid.shape,
                "resident_mb_per_device": memory.argument_size_in_bytes / 1e6,
                "scratch_mb_per_device": memory.temp_size_in_bytes / 1e6,
                "collective_mb_per_device": sum(_bytes(*array) for array in exchanged) / 1e6,
                "input_mb_per_step": devices * sum(x.nbytes for x in jax.tree.leaves(batch)) / 1e6,
            }
        )
    return {"data": "compiled for simulated CPU devices, in float32", "meshes": meshes}


def _abstract_arguments(step: TrainStep, network: Any, row: Any, mesh: Mesh) -> tuple[Any, ...]:
    """Shapes and shardings for one row a device, with no memory behind them."""

    def weight(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            leaf.shape, leaf.dtype, sharding=cluster.weight_sharding(mesh, leaf.shape)
        )

    def rows(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            (mesh.size, *leaf.shape[1:]), leaf.dtype, sharding=cluster.row_sharding(mesh)
        )

    state = jax.eval_shape(step.start, named_arrays(network, nnx.Param))
    constants = Constants(named_arrays(network, nnx.Not(nnx.Param)), jax.random.PRNGKey(0))
    return (
        *jax.tree.map(weight, (state, constants)),
        Feed(jax.tree.map(rows, row), None),
        np.zeros(2, np.int32),
    )


def _bytes(bits: str, shape: str) -> int:
    return int(bits) // 8 * math.prod(int(size) for size in shape.split(",") if size)
