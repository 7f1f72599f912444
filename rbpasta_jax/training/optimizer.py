"""The two recipes' optimisers."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from rbpasta_jax import settings

_FIRST_PERIOD_EPOCHS = 2
_WARM_UP_SHARE = 0.05


def learning_rate(train: settings.Train, steps: int, steps_per_epoch: int) -> optax.Schedule:
    if train.optimizer == "adamw":
        warm_up = int(steps * _WARM_UP_SHARE)
        start = 0.0 if warm_up else train.learning_rate
        return optax.warmup_cosine_decay_schedule(
            start, train.learning_rate, warm_up, max(steps, 1)
        )
    periods = [_FIRST_PERIOD_EPOCHS * steps_per_epoch]
    while sum(periods) < steps:
        periods.append(2 * periods[-1])
    restart = {
        "init_value": train.learning_rate,
        "peak_value": train.learning_rate,
        "warmup_steps": 0,
    }
    return optax.sgdr_schedule([restart | {"decay_steps": period} for period in periods])


def make_optimizer(
    train: settings.Train, steps: int, steps_per_epoch: int
) -> optax.GradientTransformation:
    schedule = learning_rate(train, steps, steps_per_epoch)
    if train.optimizer == "adamw":
        adamw = optax.adamw(schedule, b2=0.99, weight_decay=train.weight_decay, mask=_is_matrix)
        return optax.chain(optax.clip_by_global_norm(1.0), adamw)
    clip_each = optax.stateless_with_tree_map(
        lambda g, _: g / jnp.maximum(jnp.sqrt(jnp.vdot(g, g)), 1)
    )
    decay = (
        [optax.add_decayed_weights(train.weight_decay, _is_matrix)] if train.weight_decay else []
    )
    return optax.chain(clip_each, *decay, optax.sgd(schedule, momentum=0.9))


def _is_matrix(weights: Any) -> Any:
    return jax.tree.map(lambda weight: weight.ndim > 1, weights)
