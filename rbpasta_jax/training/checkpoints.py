"""Asynchronous Orbax checkpoints that restore onto any mesh."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath

from rbpasta_jax import cluster
from rbpasta_jax.training.step import TrainState
from tfds_hicodet.errors import InputError

FORMAT_VERSION = 1
KEPT = 3
History = list[dict[str, Any]]

log = logging.getLogger(__name__)
# Orbax logs a failed save's traceback from each of its threads, and then raises the error to us.
logging.getLogger("absl").addFilter(
    lambda record: not (record.exc_info and "orbax" in record.pathname)
)


def has_checkpoint(folder: epath.Path) -> bool:
    return folder.is_dir() and any(path.name.isdigit() for path in folder.iterdir())


@jax.jit
def _inspect(state: TrainState) -> tuple[jax.Array, jax.Array]:
    """Whether all is finite, and a checksum that does not depend on the sharding."""
    leaves = jax.tree.leaves(state)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()
    sums = [jax.lax.bitcast_convert_type(leaf, jnp.uint32).sum() for leaf in leaves]
    return finite, jnp.stack(sums).sum()


def non_finite(step: int) -> InputError:
    return InputError(
        f"the loss or a weight became non-finite by step {step}; the saved checkpoints are intact."
        " Lower train.learning_rate, or set model.dtype=float32."
    )


def _move(source: epath.Path, target: epath.Path) -> None:
    """File by file, because an object store cannot rename a folder."""
    for folder, _, names in source.walk():
        (inner := target / folder.relative_to(source)).mkdir(parents=True, exist_ok=True)
        for name in names:
            (inner / name).write_bytes((folder / name).read_bytes())
    source.rmtree()


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, step: int, state: TrainState, history: History) -> None:
        finite, checksum = jax.device_get(_inspect(state))
        if not finite:
            raise non_finite(step)
        about = {"format_version": FORMAT_VERSION, "checksum": int(checksum), "history": [*history]}
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), about=ocp.args.JsonSave(about)
        )
        with self._writing():
            self._manager.save(step, args=items, force=True)

    def restore(self, like: TrainState) -> tuple[int, TrainState, History] | None:
        """The newest sound checkpoint, sharded as `like`. None if there is no checkpoint."""
        damaged: list[int] = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                state, history = self._read(step, like)
            except InputError:
                raise
            except Exception as error:  # Orbax, TensorStore and the JSON reader each have their own
                reason = str(error).partition("\n")[0][:200]
                log.warning("Checkpoint %d is damaged (%s). Trying the one before.", step, reason)
                damaged.append(step)
                continue
            self._set_aside(damaged)
            return step, state, history
        if damaged:
            raise InputError(
                f"no checkpoint in {self._folder} can be read. Move it away to start anew."
            )
        return None

    def close(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()
            self._manager.close()

    def _read(self, step: int, like: TrainState) -> tuple[TrainState, History]:
        about = self._manager.restore(step, args=ocp.args.Composite(about=ocp.args.JsonRestore()))[
            "about"
        ]
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self._folder} was written by a later version. Upgrade rbpasta-jax.")
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        items = ocp.args.Composite(state=ocp.args.StandardRestore(target))
        state = self._manager.restore(step, args=items)["state"]
        if int(_inspect(state)[1]) != about["checksum"]:
            raise ValueError("its checksum is wrong")
        return state, about["history"]

    def _set_aside(self, steps: list[int]) -> None:
        if steps:
            cluster.wait_for_all("read")
            for step in steps if cluster.is_writer() else ():
                name = f"damaged-{step}-{uuid.uuid4().hex[:6]}x"
                _move(self._folder / str(step), self._folder / name)
            cluster.wait_for_all("set aside")
            self._manager.reload()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as ValueError
            reason = str(error).partition("[")[0][:300] or error
            raise InputError(
                f"cannot write a checkpoint to {self._folder} ({reason}). The earlier ones are"
                " intact: make room and rerun."
            ) from error
