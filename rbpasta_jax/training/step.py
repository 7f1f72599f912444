"""The one jitted, donating, sharded training step."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clu import metrics
from flax import nnx
from jax.sharding import Mesh

from rbpasta_jax import cluster, register, settings
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network
from rbpasta_jax.models.weights import named_arrays, with_arrays
from rbpasta_jax.training.batches import Batch
from rbpasta_jax.training.losses import count_positives, with_detector_prior

Weights = dict[str, jax.Array]


@functools.cache
def _loss_metrics(names: tuple[str, ...]) -> Any:
    averages = {name: metrics.Average.from_output(name) for name in ("loss", *names)}
    return metrics.Collection.create(**averages)


class TrainState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    metrics: Any  # a CLU collection of the losses since the last log


class Constants(NamedTuple):
    """Arguments rather than constants of the program, so that runs share one compilation."""

    fixed_weights: Weights
    key: jax.Array


class TrainStep:
    def __init__(
        self,
        network: Network,
        gate: RuleGate,
        optimizer: optax.GradientTransformation,
        mesh: Mesh,
        train: settings.Train,
        summed: Sequence[str] | None = None,
    ) -> None:
        self._network, self._gate, self._optimizer = network, gate, optimizer
        self._mesh, self._losses, self._accumulate = (
            mesh,
            {name: register.loss[name] for name in train.losses},
            train.accumulate,
        )
        self._detector_prior = train.detector_prior
        self._summed = [name for name in train.losses if summed is None or name in summed]
        self.metrics = _loss_metrics(train.losses)
        shapes = jax.eval_shape(self._start, named_arrays(network, nnx.Param))
        self.shardings = jax.tree.map(
            lambda leaf: cluster.weight_sharding(mesh, leaf.shape), shapes
        )
        self._shapes = shapes
        self.run = jax.jit(
            self._step,
            donate_argnums=0,
            out_shardings=self.shardings,
            compiler_options=cluster.small_program_options(),
        )

    def initial_state(self) -> TrainState:
        weights = cluster.shard_weights(named_arrays(self._network, nnx.Param), self._mesh)
        return jax.jit(self._start, out_shardings=self.shardings)(weights)

    def constants(self, seed: int) -> Constants:
        return cluster.shard_weights(self._constants(seed), self._mesh)

    def abstract_arguments(self, batch: Batch) -> tuple[Any, ...]:
        """Shapes and shardings for lowering `run` without data. Any batch gives a row's shape."""
        rows = self._mesh.size * self._accumulate

        def weight(leaf: Any) -> jax.ShapeDtypeStruct:
            sharding = cluster.weight_sharding(self._mesh, leaf.shape)
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

        def row(leaf: Any) -> jax.ShapeDtypeStruct:
            sharding = cluster.row_sharding(self._mesh)
            return jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype, sharding=sharding)

        weights = jax.tree.map(weight, (self._shapes, self._constants(seed=0)))
        return *weights, jax.tree.map(row, batch), np.int32(0)

    def _constants(self, seed: int) -> Constants:
        return Constants(named_arrays(self._network, nnx.Not(nnx.Param)), jax.random.PRNGKey(seed))

    def _start(self, weights: Weights) -> TrainState:
        return TrainState(weights, self._optimizer.init(weights), self.metrics.empty())

    def _step(self, state: TrainState, constants: Constants, batch: Batch, step: Any) -> TrainState:
        positives, key = count_positives(batch.targets), jax.random.fold_in(constants.key, step)

        def loss(weights: Weights, piece: Batch, key: jax.Array) -> tuple[jax.Array, Weights]:
            # Each device gathers a weight whole for use, so activations never cross devices.
            whole = jax.lax.with_sharding_constraint(
                weights | constants.fixed_weights, cluster.replicated(self._mesh)
            )
            network, regions = with_arrays(self._network, whole), piece.regions
            if network.encoder:
                regions = network.encoder(piece.images, regions, training=True)
            logits = network.heads(piece.layout, regions, self._gate, nnx.Rngs(dropout=key))
            if self._detector_prior:
                logits = with_detector_prior(logits, piece.layout)
            terms = {
                name: term.weight * term.make(logits, piece.targets) / positives
                for name, term in self._losses.items()
            }
            total = jnp.stack([terms[name] for name in self._summed]).sum()
            return total, terms | {"loss": total}

        def gradient(piece: Batch, key: jax.Array) -> tuple[Weights, Weights]:
            return jax.grad(loss, has_aux=True)(state.weights, piece, key)

        if self._accumulate == 1:
            gradients, terms = gradient(batch, key)
        else:
            gradients, terms = self._sum_over_pieces(gradient, batch, key)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.weights)
        seen = state.metrics.merge(self.metrics.single_from_model_output(**terms))
        return TrainState(optax.apply_updates(state.weights, updates), optimizer, seen)

    def _sum_over_pieces(self, gradient: Any, batch: Batch, key: jax.Array) -> Any:
        # Each piece takes every n-th row, so that every device has a share of it.
        count = self._accumulate
        pieces = jax.tree.map(
            lambda x: x.reshape(len(x) // count, count, *x.shape[1:]).swapaxes(0, 1), batch
        )
        shapes = jax.eval_shape(gradient, jax.tree.map(lambda x: x[0], pieces), key)
        total, _ = jax.lax.scan(
            lambda total, inputs: (optax.tree.add(total, gradient(*inputs)), None),
            optax.tree.zeros_like(shapes),
            (pieces, jax.random.split(key, count)),
        )
        return total
