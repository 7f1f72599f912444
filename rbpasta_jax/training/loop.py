"""One phase of training: resume, step, log, validate and save."""

import collections
import contextlib
import itertools
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from tqdm import tqdm

from rbpasta_jax import cluster
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network
from rbpasta_jax.models.weights import with_arrays
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import preemption
from rbpasta_jax.training.batches import Batches, Feed
from rbpasta_jax.training.checkpoints import Checkpoints, History, non_finite
from rbpasta_jax.training.events import EventWriter
from rbpasta_jax.training.step import TrainState, train_step

CHECKPOINTS = "checkpoints"
_PROFILED = (10, 15)
_CALLS_AHEAD = 2

log = logging.getLogger(__name__)


class Phase(NamedTuple):
    name: str
    folder: epath.Path
    steps: int
    losses: tuple[str, ...] | None  # of train.losses; None for all
    validate: Callable[[Network], dict[str, float | None]] | None


def train_phase(
    phase: Phase, network: Network, gate: RuleGate, batches: Batches, config: Settings
) -> tuple[Network, History]:
    """Returns the trained network, with its weights on the host, and the logged figures."""
    train, mesh = config.train, cluster.make_mesh(config.cluster.model_axis)
    schedule = (phase.steps, batches.steps_per_epoch if train.optimizer == "sgd" else 0)
    step_function = train_step(network, gate, mesh, train, schedule, phase.losses)
    state = step_function.initial_state(network)
    constants = step_function.constants(network, config.seed)
    validated_steps = np.linspace(0, phase.steps, train.validations + 1).astype(int).tolist()

    def trained(state: TrainState) -> Network:
        return with_arrays(network, cluster.to_host(state.weights))

    def validation(step: int, state: TrainState) -> dict[str, float | None]:
        due = train.validations and step in validated_steps
        return phase.validate(trained(state)) if phase.validate and due else {}

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(
            contextlib.closing(Checkpoints(phase.folder / CHECKPOINTS))
        )
        events = stack.enter_context(contextlib.closing(EventWriter(phase.folder)))
        if restored := checkpoints.restore(state):
            first, state, history = restored
            log.info("Resuming %s at step %d of %d.", phase.name, first, phase.steps)
        else:
            first, history = 0, [{"step": 0, **validation(0, state)}]
            events.write(history[0])
        quiet = not cluster.is_writer() or first == phase.steps
        progress = stack.enter_context(
            tqdm(desc=phase.name, initial=first, total=phase.steps, unit="step", disable=quiet)
        )
        profiled = [first + step for step in _PROFILED if train.profile]
        ends = {*validated_steps, *profiled, phase.steps}
        for period in train.log_every, train.checkpoint_every, batches.steps_a_call:
            ends.update(range(0, phase.steps, period))
        stops = [first, *sorted(end for end in ends if first < end <= phase.steps)]
        spans = list(itertools.starmap(range, itertools.pairwise(stops)))
        stream = _Timed(batches.feeds(spans, mesh))
        profile = stack.enter_context(contextlib.ExitStack())
        signals: collections.deque[jax.Array] = collections.deque(maxlen=_CALLS_AHEAD)
        step, stopping = first, False
        for span in spans:
            if span.start in profiled[:1]:
                profile.enter_context(jax.profiler.trace(str(phase.folder)))
            state = step_function.run(
                state, constants, next(stream), np.array([span.start, span.stop], np.int32)
            )
            if (step := span.stop) in profiled[1:]:
                jax.block_until_ready(state)
                profile.close()
            # Reading an earlier call's answer keeps the devices busy, yet never far ahead.
            signals.append(preemption.anywhere(mesh, state.metrics.loss.count))
            stopping = bool(signals[0])
            progress.update(len(span))
            if step % train.log_every == 0 or step in (phase.steps, *validated_steps):
                losses = {k: float(v) for k, v in jax.device_get(state.metrics).compute().items()}
                if not math.isfinite(losses["loss"]):
                    raise non_finite(step)
                state = state._replace(
                    metrics=cluster.shard_weights(step_function.metrics.empty(), mesh)
                )
                timing = stream.rates(step - history[-1]["step"])
                history.append({"step": step, **losses, **validation(step, state)})
                events.write(history[-1] | timing)
                progress.set_postfix(loss=losses["loss"], input_wait=f"{timing['input_wait']:.0%}")
                stream.restart()
            if stopping or step % train.checkpoint_every == 0 or step == phase.steps:
                checkpoints.save(step, state, history)
            if stopping:
                break
    if stopping or preemption.anywhere(mesh, state.metrics.loss.count):  # during the last save too
        log.warning("Stopping on SIGTERM at step %d. The same command resumes.", step)
        raise SystemExit(128 + signal.SIGTERM)
    return trained(state), history


class _Timed:
    """Measures the share of the time that goes to waiting for the next batch."""

    def __init__(self, batches: Iterator[Feed]) -> None:
        self._batches = batches
        self.restart()

    def restart(self) -> None:
        self._started, self._waited = time.perf_counter(), 0.0

    def __next__(self) -> Feed:
        asked = time.perf_counter()
        batch = next(self._batches)
        self._waited += time.perf_counter() - asked
        return batch

    def rates(self, steps: int) -> dict[str, float]:
        seconds = time.perf_counter() - self._started
        return {"steps_per_second": steps / seconds, "input_wait": self._waited / seconds}
