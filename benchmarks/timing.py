"""Times training through the product's own batches and step."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.configuration import load_config
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.optimizer import make_optimizer
from rbpasta_jax.training.step import TrainStep


def stand_in_config(name: str, folder: str, *overrides: str) -> ConfigDict:
    settings = (f"data.source={folder}/source", f"data.dir={folder}", "data.validation_share=0")
    config = load_config(name, [f"--config.{item}" for item in (*settings, *overrides)])
    config.detector.pose = ""
    cluster.start(config.cluster)
    return config


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def time_training(experiment: Experiment, batches: Batches, steps: int) -> dict[str, Any]:
    """The first step compiles and the second warms up; `steps` more are timed, input included."""
    train, mesh = experiment.config.train, cluster.make_mesh(1)
    optimizer = make_optimizer(train, steps + 2, batches.steps_per_epoch)
    step = TrainStep(
        experiment.new_network(),
        experiment.gate,
        optimizer,
        mesh,
        detector_prior=train.detector_prior,
    )
    state, constants = step.initial_state(), step.constants(seed=0)
    stream = enumerate(batches.stream(range(steps + 2), mesh))

    def advance(count: int) -> Any:
        nonlocal state
        for _, (number, batch) in zip(range(count), stream, strict=False):
            state = step.run(state, constants, batch, np.int32(number))
        return state

    first, second, timed = (seconds(functools.partial(advance, n)) for n in (1, 1, steps))
    return {
        "seconds_per_step": timed / steps,
        "compile_seconds": first - second,
        "trained_weights": sum(weight.size for weight in state.weights.values()),
        "loss": float(state.metrics.compute()["loss"]),
        "device": jax.devices()[0].device_kind,
    }
