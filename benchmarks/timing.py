"""Times training through the product's own batches and step."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rbpasta_jax import cluster
from rbpasta_jax.configuration import load_config
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.batches import Batches
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.step import TrainStep


def stand_in_experiment(name: str, folder: str, *overrides: str) -> Experiment:
    options = (f"data.source={folder}/source", f"data.dir={folder}", "data.validation_share=0")
    plain = ("data.folds=0", "detector.pose=")
    config = load_config(name, [f"--config.{o}" for o in (*options, *plain, *overrides)])
    cluster.start((settings := Settings.of(config)).cluster)
    return Experiment(settings)


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def time_training(experiment: Experiment, batches: Batches, steps: int) -> dict[str, Any]:
    """The first step compiles and the second warms up; `steps` more are timed, input included."""
    network, mesh, size = experiment.network(), cluster.make_mesh(1), batches.steps_a_call
    schedule = (steps + 2, batches.steps_per_epoch)
    step = TrainStep(network, experiment.untrained.gate, mesh, experiment.settings.train, schedule)
    state, constants = step.initial_state(network), step.constants(network, seed=0)
    spans = [
        range(1),
        range(1, 2),
        *(range(i, min(i + size, steps + 2)) for i in range(2, steps + 2, size)),
    ]
    calls = zip(spans, batches.feeds(spans, mesh), strict=True)

    def advance(count: int) -> Any:
        nonlocal state
        for span, feed in itertools.islice(calls, count):
            state = step.run(state, constants, feed, np.array([span.start, span.stop], np.int32))
        return state

    first, second, timed = (seconds(functools.partial(advance, n)) for n in (1, 1, steps))
    return {
        "seconds_per_step": timed / steps,
        "calls_from_the_host": len(spans) - 2,
        "steps": steps,
        "compile_seconds": first - second,
        "trained_weights": sum(weight.size for weight in state.weights.values()),
        "loss": float(state.metrics.compute()["loss"]),
        "device": jax.devices()[0].device_kind,
    }
