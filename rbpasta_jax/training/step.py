"""The one jitted, donating, sharded training step."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from clu import metrics
from flax import nnx
from jax.sharding import Mesh

from rbpasta_jax import cluster, register, settings
from rbpasta_jax.earlier.recipes import with_detector_prior
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network
from rbpasta_jax.models.weights import named_arrays, with_arrays
from rbpasta_jax.pretrained import compiling
from rbpasta_jax.training.batches import Feed
from rbpasta_jax.training.draws import Batch, draw
from rbpasta_jax.training.losses import count_positives, with_offsets
from rbpasta_jax.training.optimizer import make_optimizer

Weights = dict[str, jax.Array]
_RECENT: dict[Any, "TrainStep"] = {}
_STEPS_KEPT = 16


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


def train_step(network: Network, *arguments: Any) -> "TrainStep":
    """The same object for networks of one structure, so that a study traces its step once."""
    shapes = [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(network)]
    key = (jax.tree.structure(network), *shapes, *arguments)
    if key not in _RECENT:
        _RECENT[key] = TrainStep(network, *arguments)
    for oldest in list(_RECENT)[:-_STEPS_KEPT]:
        del _RECENT[oldest]
    return _RECENT[key]


class TrainStep:
    def __init__(
        self,
        network: Network,
        gate: RuleGate,
        mesh: Mesh,
        train: settings.Train,
        schedule: tuple[int, int],  # steps in all, and in an epoch
        summed: Sequence[str] | None = None,
    ) -> None:
        self._network = jax.eval_shape(lambda own: own, network)
        self._gate = gate
        self._mesh = mesh
        self._train = train
        self._optimizer = make_optimizer(train, *schedule)
        self._losses = {name: register.loss[name] for name in train.losses}
        self._summed = [name for name in train.losses if summed is None or name in summed]
        self.metrics = _loss_metrics(train.losses)
        shapes = jax.eval_shape(self.start, named_arrays(network, nnx.Param))
        shardings = jax.tree.map(lambda leaf: cluster.weight_sharding(mesh, leaf.shape), shapes)
        # A backbone's step runs a sixth faster for being compiled in full.
        effort = compiling.OPTIONS if network.encoder else cluster.small_program_options()
        options = {"out_shardings": shardings, "compiler_options": effort}
        self._begin = jax.jit(self.start, **options)
        self.run = jax.jit(self._run, donate_argnums=0, **options)

    def initial_state(self, network: Network) -> TrainState:
        return self._begin(cluster.shard_weights(named_arrays(network, nnx.Param), self._mesh))

    def constants(self, network: Network, seed: int) -> Constants:
        fixed = named_arrays(network, nnx.Not(nnx.Param))
        return cluster.shard_weights(Constants(fixed, jax.random.PRNGKey(seed)), self._mesh)

    def start(self, weights: Weights) -> TrainState:
        return TrainState(weights, self._optimizer.init(weights), self.metrics.empty())

    def _run(
        self, state: TrainState, constants: Constants, feed: Feed, span: jax.Array
    ) -> TrainState:
        """The steps from span[0] up to span[1], with no word from the host between them."""
        if feed.plan is None:
            return self._step(state, constants, feed.rows, span[0])

        def advance(step: jax.Array, state: TrainState) -> TrainState:
            rows = jax.lax.with_sharding_constraint(
                feed.plan[step - span[0]], cluster.row_sharding(self._mesh)
            )
            return self._step(
                state, constants, jax.tree.map(lambda own: own[rows], feed.rows), step
            )

        return jax.lax.fori_loop(span[0], span[1], advance, state)

    def _step(self, state: TrainState, constants: Constants, batch: Batch, step: Any) -> TrainState:
        key, drawing = jax.random.split(jax.random.fold_in(constants.key, step))
        # A row's key depends on its place alone, however many empty rows follow.
        batch = jax.vmap(
            lambda row, place: draw(row, jax.random.fold_in(drawing, place), self._train)
        )(batch, jnp.arange(len(batch.owners)))
        positives = count_positives(batch.targets)

        def loss(weights: Weights, piece: Batch, key: jax.Array) -> tuple[jax.Array, Weights]:
            # Each device gathers a weight whole for use, so activations never cross devices.
            whole = jax.lax.with_sharding_constraint(
                weights | constants.fixed_weights, cluster.replicated(self._mesh)
            )
            network, regions = with_arrays(self._network, whole), piece.regions
            if network.encoder:
                regions = network.encoder(piece.images, regions, training=True)
            logits = network.heads(piece.layout, regions, self._gate, nnx.Rngs(dropout=key))
            if self._train.corrects:
                logits = with_offsets(logits, piece.targets)
            if self._train.detector_prior:
                logits = with_detector_prior(logits, piece.layout)
            terms = {
                name: term.weight * term.make(logits, piece.targets) / positives
                for name, term in self._losses.items()
            }
            total = jnp.stack([terms[name] for name in self._summed]).sum()
            return total, terms | {"loss": total}

        def gradient(piece: Batch, key: jax.Array) -> tuple[Weights, Weights]:
            return jax.grad(loss, has_aux=True)(state.weights, piece, key)

        if self._train.accumulate == 1:
            gradients, terms = gradient(batch, key)
        else:
            gradients, terms = self._sum_over_pieces(gradient, batch, key)
        updates, optimizer = self._optimizer.update(gradients, state.optimizer, state.weights)
        seen = state.metrics.merge(self.metrics.single_from_model_output(**terms))
        return TrainState(optax.apply_updates(state.weights, updates), optimizer, seen)

    def _sum_over_pieces(self, gradient: Any, batch: Batch, key: jax.Array) -> Any:
        # Each piece takes every n-th row, so that every device has a share of it.
        count = self._train.accumulate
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
