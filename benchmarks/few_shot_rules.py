"""What rules add for few-shot classes: a SIMULATION on HAKE's labels, without photographs.

The input is each pair's true part states plus Gaussian noise. 120 frequent classes are cut to 3
training pairs and ranked, by 11-point AP, among their object's pairs in a held-out quarter of the
images. The reasoner, the gate and the evidence term are the product's.
"""

import argparse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int
from optax.losses import sigmoid_binary_cross_entropy as cross_entropy
from rbpasta_jax.training.selection import keep_few

from rbpasta_jax.data.layout import AnyArray
from rbpasta_jax.data.slots import EMPTY
from rbpasta_jax.evaluation.precision import average_precision
from rbpasta_jax.inference.fusion import DEFAULT_WEIGHTS, EVIDENCE, PARTS_WEIGHT
from rbpasta_jax.intervals import paired_difference
from rbpasta_jax.models.gate import RuleGate, scarcity, shuffle_rows
from rbpasta_jax.models.layers import PART_GROUPS, Layers
from rbpasta_jax.models.reasoners import Reasoner
from rbpasta_jax.rules.table import load_table
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.body import GROUPS, PARTS
from tfds_hicodet.records import Annotations

NOISE, FEW_SHOT_CLASSES, SHOTS, FREQUENT = 0.5, 120, 3, 50
PAIRS_PER_OBJECT = 16  # in a batch


class Simulated(NamedTuple):
    states: Float[AnyArray, "... states"]
    active_parts: Bool[AnyArray, "... parts"]
    classes: Int[AnyArray, "..."]


class Model(nnx.Module):
    """Each object has its own Linear reasoner, which equals one reasoner over all classes."""

    def __init__(self, groups: Int[np.ndarray, " states"], gate: RuleGate, seed: int) -> None:
        layers = Layers(jnp.float32, seed)
        owned = [np.flatnonzero(groups == group) for group in PART_GROUPS]
        width, (objects, slots) = max(map(len, owned)), gate.slots.shape
        self.owned = tuple(
            tuple(np.pad(own, (0, width - len(own)), constant_values=-1)) for own in owned
        )
        self.hidden, self.attention = layers.linear(len(groups), 64), layers.linear(64, len(PARTS))
        self.evidence_weight = nnx.Param(jnp.ones(()))
        reasoner = Reasoner((width, 1), 0, slots, 0.0, layers)
        self.reasoners = jax.tree.map(lambda weight: jnp.stack([weight] * objects), reasoner)

    def __call__(
        self, states: Float[Array, "objects pairs states"], gate: RuleGate, extra: float = 0
    ) -> tuple[Float[Array, "objects pairs slots"], Float[Array, "objects pairs parts"]]:
        attention = self.attention(nnx.relu(self.hidden(states)))
        objects = jnp.broadcast_to(jnp.arange(len(states))[:, None], states.shape[:2])
        parts = states[..., np.array(self.owned)] * (np.array(self.owned) >= 0)
        gates, no_object = gate.gates(attention, objects), jnp.zeros_like(states[:, None, :, :1])
        reason = jax.vmap(Reasoner.__call__)
        logits = reason(self.reasoners, parts[:, None], gates[:, None], no_object)[:, 0]
        logits = gate.select(logits, objects, jnp.arange(gate.slots.shape[1]))
        return logits + (self.evidence_weight + extra) * gate.evidence(
            attention, objects
        ), attention


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--table", default="body_parts")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--learning-rate", type=float, default=0.06)
    parser.add_argument(
        "--validate", action="store_true", help="score a quarter kept for tuning, not the test one"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    labels = read_annotations(arguments.data / "hico_det/hake/hico-det-instance-level.tar.gz")
    table = load_table(arguments.table, labels.vocabulary)
    scores: dict[str, list[float]] = {}
    for seed in range(arguments.seeds):
        arms = {
            "none": (np.ones_like(table), False),
            "gate": (table, False),
            "rules": (table, True),
            "shuffled": (shuffle_rows(table, seed), True),
        }
        for name, (rows, evidence) in arms.items():
            gate = RuleGate(rows, labels.vocabulary, evidence=evidence)
            scores.setdefault(name, []).append(simulate(labels, gate, seed, arguments))
    result: dict[str, Any] = {"data": "simulation from noisy true part states", "map": scores}
    for name, key in ("rules", "gain"), ("gate", "gate_gain"), ("shuffled", "shuffled_gain"):
        mean, low, high = paired_difference(scores[name], scores["none"])
        result |= {key: mean, f"{key}_low": low, f"{key}_high": high}
    return result


def simulate(
    labels: Annotations, gate: RuleGate, seed: int, arguments: argparse.Namespace
) -> float:
    pairs, vocabulary, rng = labels.pairs, labels.vocabulary, np.random.default_rng(seed)
    quarter = np.random.default_rng(0).integers(4, size=len(labels.names))[labels.pair_images]
    scored_quarter = int(arguments.validate)
    scored, training = (
        pairs.has_states & mask for mask in (quarter == scored_quarter, quarter > scored_quarter)
    )
    counts = np.bincount(pairs.classes[pairs.has_states], minlength=len(vocabulary.classes))
    few_shot = rng.permutation(np.flatnonzero(counts >= FREQUENT))[:FEW_SHOT_CLASSES]
    is_cut = np.isin(pairs.classes, few_shot)
    training = (training & ~is_cut) | keep_few(pairs.classes, training & is_cut, SHOTS, rng)
    noisy = (pairs.states + rng.normal(0, NOISE, pairs.states.shape)).astype(np.float32)
    data = Simulated(noisy, pairs.active_parts, pairs.classes)

    objects = np.array(vocabulary.classes)[pairs.classes, 1]
    by_object = objects == np.arange(len(vocabulary.objects))[:, None]
    shape = (arguments.steps, PAIRS_PER_OBJECT)
    batches = np.stack(
        [np.resize(rng.permutation(np.flatnonzero(own & training)), shape) for own in by_object], 1
    )
    groups = np.array([GROUPS.index(group) for group, _ in vocabulary.part_states])
    model = _train(Model(groups, gate, seed), gate, data, batches, arguments.learning_rate)

    ranked = [np.flatnonzero(own & scored) for own in by_object]
    padded = np.stack([np.resize(rows, max(map(len, ranked))) for rows in ranked])
    # Fusion adds more evidence for scarce classes; here, at its default weight beside the parts.
    extra = DEFAULT_WEIGHTS[EVIDENCE] / PARTS_WEIGHT * scarcity(np.array(SHOTS)).item()
    logits = np.asarray(
        jax.jit(lambda model, states: model(states, gate, extra)[0])(model, noisy[padded])
    )
    precisions = []
    for thing, slot in np.argwhere(np.isin(gate.slots, few_shot)):
        is_positive = pairs.classes[ranked[thing]] == gate.slots[thing, slot]
        order = np.argsort(-logits[thing, : len(is_positive), slot], kind="stable")
        precisions.append(average_precision(is_positive[order], is_positive.sum()))
    return float(np.mean(precisions))


def _train(
    model: Model,
    gate: RuleGate,
    data: Simulated,
    batches: Int[np.ndarray, "steps objects pairs"],
    rate: float,
) -> Model:
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, len(batches)))

    def loss(model: Model, batch: Simulated) -> Array:
        logits, attention = model(batch.states, gate)
        slots = gate.slots[:, None]
        classes = cross_entropy(logits, batch.classes[..., None] == slots) * (slots != EMPTY)
        return classes.sum(-1).mean() + cross_entropy(attention, batch.active_parts).sum(-1).mean()

    @jax.jit
    def train(model: Model, data: Simulated, batches: Array) -> Model:
        def step(carry: tuple[Model, Any], rows: Array) -> tuple[tuple[Model, Any], None]:
            model, state = carry
            updates, state = optimizer.update(
                jax.grad(loss)(model, jax.tree.map(lambda x: x[rows], data)), state
            )
            return (optax.apply_updates(model, updates), state), None

        return jax.lax.scan(step, (model, optimizer.init(model)), batches)[0][0]

    return train(model, data, batches)
