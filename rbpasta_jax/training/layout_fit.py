"""Trains the layout prior on annotations with HICO-DET's classes. It needs no photograph."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, Float, Int
from optax.losses import sigmoid_binary_cross_entropy as cross_entropy

from rbpasta_jax.data.layout import AnyArray
from rbpasta_jax.data.scenes import MATCH_IOU, all_pairs
from rbpasta_jax.data.targets import overlap_rows
from rbpasta_jax.prior.network import FEATURES, WIDTH, LayoutLogits, layout_logits
from rbpasta_jax.training.labels import labelled_boxes
from tfds_hicodet import hico
from tfds_hicodet.records import Pairs
from tfds_hicodet.states import settle_idle
from tfds_hicodet.vocabulary import NO_INTERACTION

VERSION = 3  # raise it with any change to what is learned
_EPOCHS, _BATCH, _RATE = 20, 512, 3e-3
_LEAST_STEPS = 200  # few pairs would otherwise leave the weights nearly as they begin
_DOUBT = 5  # pairs, so that one coincidence does not join two verbs
_JITTER = 0.06  # of a box's side, as a detector's boxes are off
_UNNAMED_SHARE = 0.3  # of the pairs hide their object, which teaches the row for unknown ones


class _Examples(NamedTuple):
    boxes: Float[AnyArray, "pairs 2 4"]
    objects: Int[AnyArray, " pairs"]
    targets: LayoutLogits
    has_states: Bool[AnyArray, " pairs"]


def train_layout_prior(images: Iterable[tuple[Pairs, Pairs]]) -> dict[str, np.ndarray]:
    """From each image's visible and withheld pairs."""
    vocabulary, rng = hico.vocabulary(), np.random.default_rng(0)
    lists = [_examples(*image) for image in images if len(image[0].classes)]
    examples = jax.tree.map(lambda *arrays: np.concatenate(arrays), *lists)
    # A verb is asked only of the objects that it was seen with: elsewhere it is unknown.
    seen = np.zeros((len(vocabulary.objects), len(vocabulary.verbs)), bool)
    np.logical_or.at(seen, examples.objects, examples.targets.verbs)
    weights = {
        "input": rng.normal(0, FEATURES**-0.5, (FEATURES, WIDTH)),
        "objects": np.zeros((len(vocabulary.objects) + 1, WIDTH)),
        "hidden": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "hidden_bias": np.zeros(WIDTH),
    }
    for name, target in examples.targets._asdict().items():
        weights[name] = np.zeros((WIDTH, target.shape[1]))
        weights[f"{name}_bias"] = np.full(target.shape[1], -2.0)
    steps = max(_EPOCHS * (len(examples.objects) // _BATCH), _LEAST_STEPS)
    batches = rng.integers(len(examples.objects), size=(steps, _BATCH), dtype=np.int32)
    trained = jax.device_get(_fit(weights, examples, seen, batches))
    holds = examples.targets.verbs.astype(np.float32)
    # How often the column's verb holds where the row's does, on objects that allow both.
    trained["together"] = holds.T @ holds / (holds.T @ seen[examples.objects] + _DOUBT)
    return {name: array.astype(np.float16) for name, array in trained.items()} | {"seen": seen}


def _examples(pairs: Pairs, withheld: Pairs) -> _Examples:
    """Every annotated person with every other annotated box."""
    vocabulary = hico.vocabulary()
    verbs, objects = vocabulary.class_table.T
    things = labelled_boxes(pairs, vocabulary)
    things = things.take(np.argsort(things.objects != vocabulary.person, kind="stable"))
    links = all_pairs(np.count_nonzero(things.objects == vocabulary.person), len(things.objects))
    matches = overlap_rows(things, links, pairs, objects) >= MATCH_IOU
    hidden = (overlap_rows(things, links, withheld, objects) >= MATCH_IOU).any(1)
    links, matches = links[~hidden], matches[~hidden]
    is_active = verbs[pairs.classes] != vocabulary.verbs.index(NO_INTERACTION)
    interacts, labelled = (matches & is_active).any(1), matches & pairs.has_states
    states = np.zeros((len(links), len(vocabulary.part_states)), bool)
    if labelled.any():
        states = settle_idle(labelled @ pairs.states, vocabulary.part_states)
    one_hot = verbs[pairs.classes, None] == np.arange(len(vocabulary.verbs))
    targets = LayoutLogits(
        matches @ one_hot, interacts[:, None], labelled @ pairs.active_parts, states
    )
    boxes = things.boxes[links].astype(np.float32)
    return _Examples(boxes, things.objects[links[:, 1]], targets, labelled.any(1))


@jax.jit
def _fit(weights: Any, examples: _Examples, seen: jax.Array, batches: jax.Array) -> Any:
    optimizer = optax.adamw(optax.cosine_decay_schedule(_RATE, len(batches)), weight_decay=0.05)

    def loss(weights: Any, batch: _Examples, key: jax.Array) -> jax.Array:
        jitter, hiding = jax.random.split(key)
        sides = jnp.tile(batch.boxes[..., 2:] - batch.boxes[..., :2], 2)
        boxes = batch.boxes + _JITTER * sides * jax.random.normal(jitter, sides.shape)
        objects = jnp.where(
            jax.random.bernoulli(hiding, _UNNAMED_SHARE, (_BATCH,)), -1, batch.objects
        )
        logits = layout_logits(weights, boxes, weights["objects"][objects])
        known = batch.has_states[:, None]
        counted = (seen[batch.objects], 1, 0.3 * (known | ~batch.targets.interacts), 0.1 * known)
        terms = zip(logits, batch.targets, counted, strict=True)
        return (
            jnp.stack([(share * cross_entropy(a, b)).sum() for a, b, share in terms]).sum() / _BATCH
        )

    def step(state: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        (weights, moments), (rows, key) = state, inputs
        gradients = jax.grad(loss)(weights, jax.tree.map(lambda own: own[rows], examples), key)
        updates, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), None

    keys = jax.random.split(jax.random.key(0), len(batches))
    return jax.lax.scan(step, (weights, optimizer.init(weights)), (batches, keys))[0][0]
