"""One phase of training: resume, step, log, validate and save."""

import collections
import contextlib
import itertools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from tqdm import tqdm

from rbpasta_jax import cluster
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network
from rbpasta_jax.models.weights import with_arrays
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.batches import Batch, Batches
from rbpasta_jax.training.checkpoints import Checkpoints, History, non_finite
from rbpasta_jax.training.events import EventWriter
from rbpasta_jax.training.optimizer import make_optimizer
from rbpasta_jax.training.step import TrainState, TrainStep

CHECKPOINTS = "checkpoints"
_PROFILED = range(10, 15)
_STEPS_AHEAD = 3
_STEPS_TAKEN = itertools.count()

log = logging.getLogger(__name__)


class Phase(NamedTuple):
    name: str
    folder: epath.Path
    steps: int
    losses: Sequence[str] | None  # of train.losses; None for all
    validate: Callable[[Network], dict[str, float | None]] | None


def train_phase(
    phase: Phase, network: Network, gate: RuleGate, batches: Batches, config: Settings
) -> tuple[Network, History]:
    """Returns the trained network, with its weights on the host, and the logged figures."""
    train, mesh = config.train, cluster.make_mesh(config.cluster.model_axis)
    optimizer = make_optimizer(train, phase.steps, batches.steps_per_epoch)
    step_function = TrainStep(network, gate, optimizer, mesh, train, phase.losses)
    state, constants = step_function.initial_state(), step_function.constants(config.seed)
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
        is_preempted = stack.enter_context(_preemption())
        quiet = not cluster.is_writer() or first == phase.steps
        progress = stack.enter_context(
            tqdm(desc=phase.name, initial=first, total=phase.steps, unit="step", disable=quiet)
        )
        stream = _Timed(batches.stream(range(first, phase.steps), mesh))
        in_flight: collections.deque[jax.Array] = collections.deque(maxlen=_STEPS_AHEAD)
        for step in range(first + 1, phase.steps + 1):
            if train.profile and step == first + _PROFILED.start:
                profile = stack.enter_context(contextlib.ExitStack())
                profile.enter_context(jax.profiler.trace(str(phase.folder)))
            state = step_function.run(state, constants, next(stream), np.int32(step))
            if train.profile and step == first + _PROFILED.stop:
                jax.block_until_ready(state)
                profile.close()
            # Running far ahead of the devices would delay a save on SIGTERM.
            in_flight.append(state.metrics.loss.count.copy())
            in_flight[0].block_until_ready()
            progress.update()
            if step % train.log_every == 0 or step in (phase.steps, *validated_steps):
                losses = {k: float(v) for k, v in jax.device_get(state.metrics).compute().items()}
                if not math.isfinite(losses["loss"]):
                    raise non_finite(step)
                state = state._replace(
                    metrics=cluster.shard_weights(step_function.metrics.empty(), mesh)
                )
                timing = stream.rates()
                history.append({"step": step, **losses, **validation(step, state)})
                events.write(history[-1] | timing)
                progress.set_postfix(loss=losses["loss"], input_wait=f"{timing['input_wait']:.0%}")
                stream.restart()
            stopping = is_preempted()
            if stopping or step % train.checkpoint_every == 0 or step == phase.steps:
                checkpoints.save(step, state, history)
            if stopping:
                log.warning("Stopping on SIGTERM at step %d. The same command resumes.", step)
                raise SystemExit(128 + signal.SIGTERM)
    return trained(state), history


class _Timed:
    """Measures the share of the time that goes to waiting for the next batch."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self.restart()

    def restart(self) -> None:
        self._started, self._waited, self._steps = time.perf_counter(), 0.0, 0

    def __next__(self) -> Batch:
        asked = time.perf_counter()
        batch = next(self._batches)
        self._waited += time.perf_counter() - asked
        self._steps += 1
        return batch

    def rates(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._started
        return {"steps_per_second": self._steps / seconds, "input_wait": self._waited / seconds}


@contextlib.contextmanager
def _preemption() -> Iterator[Callable[[], bool]]:
    """Tells every process, at the same step, that one of them was sent SIGTERM."""
    if jax.process_count() > 1:
        # JAX wants step numbers that only rise, across stages too.
        yield lambda: multihost_utils.reached_preemption_sync_point(next(_STEPS_TAKEN))
        return
    signalled = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: signalled.set())
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield signalled.is_set
