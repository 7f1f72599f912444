"""Sigmoid cross-entropy on every output, each summed and divided by a count of its targets."""

import jax.numpy as jnp
from jaxtyping import Array, Float
from optax.losses import sigmoid_binary_cross_entropy as cross_entropy

from rbpasta_jax import register
from rbpasta_jax.data.targets import Targets
from rbpasta_jax.models.instance import judges_pairs
from rbpasta_jax.models.pastanet import Logits

PRETRAINING_LOSSES = ("attention", "states")


def count_positives(targets: Targets) -> Float[Array, ""]:
    """Of the whole batch, however it is split up. Never zero."""
    return jnp.maximum(jnp.sum(targets.counts & targets.interacts, dtype=jnp.float32), 1)


def with_offsets(logits: Logits, targets: Targets) -> Logits:
    """Each stream as the log-odds that it gives once it has corrected the scorer's."""
    streams = {name: targets.offsets + stream for name, stream in logits.streams.items()}
    return logits._replace(streams=streams)


@register.loss("pull", weight=0.125)
def pull(logits: Logits, targets: Targets) -> Float[Array, ""]:
    """Keeps the correction small where a verb has few examples."""
    squares = jnp.stack([(own - targets.offsets) ** 2 for own in logits.streams.values()])
    return jnp.sum(targets.pulls * squares)


@register.loss("classes")
def classes(logits: Logits, targets: Targets) -> Float[Array, ""]:
    return jnp.stack(
        [
            _total(
                own,
                targets.classes,
                targets.counts & (targets.interacts | judges_pairs(name)),
                targets.class_weights,
            )
            for name, own in logits.streams.items()
        ]
    ).sum()


@register.loss("interactiveness")
def interactiveness(logits: Logits, targets: Targets) -> Float[Array, ""]:
    return _total(logits.interactiveness[..., None], targets.interacts[..., None], targets.counts)


@register.loss("attention", weight=0.3)
def attention(logits: Logits, targets: Targets) -> Float[Array, ""]:
    return _total(logits.attention, targets.attention, targets.counts & targets.has_attention)


@register.loss("states", weight=0.3)
def states(logits: Logits, targets: Targets) -> Float[Array, ""]:
    return _total(logits.states, targets.states, targets.counts & targets.has_states)


def _total(outputs: Array, labels: Array, counted: Array, weights: Array | float = 1) -> Array:
    losses = weights * cross_entropy(outputs, labels.astype(jnp.float32))
    return jnp.sum(losses, where=counted[..., None])
