"""Hands a model's stored arrays to the modules that are built from them.

A module asks for each array by name and shape, so nothing is ever initialised and overwritten.
"""

from __future__ import annotations

import dataclasses
import json
import math
import pathlib
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx
from jax.typing import DTypeLike

from rbpasta_jax.pretrained import hub
from tfds_hicodet import files
from tfds_hicodet.errors import InputError

# Patterns in a file's keys and our words for them, applied in order.
Renames = Mapping[str, str]

_FLOATS = {"F64": jnp.float64, "F32": jnp.float32, "F16": jnp.float16, "BF16": jnp.bfloat16}
_ALIGNMENT = 64  # bytes
RANDOM_CONFIG = {
    "model_type": "resnet",
    "embedding_size": 16,
    "hidden_sizes": [32, 32, 64],
    "depths": [1, 1, 1],
    "layer_type": "basic",
}


class Frozen(nnx.Variable):
    """A weight that never trains, and that `nnx.Param` therefore does not select."""


class Config(dict[str, Any]):
    """A level of config.json, whose missing entries are the user's to fix."""

    def __init__(self, source: hub.Source, entries: Mapping[str, Any]):
        super().__init__(
            (key, Config(source, value) if isinstance(value, dict) else value)
            for key, value in entries.items()
        )
        self.source = source

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{hub.CONFIG} of the model {self.source} has no {key!r}.")

    def require(self, **supported: Any) -> None:
        """Refuses options that would change the network in a way that we do not implement."""
        for key, value in supported.items():
            if self.get(key, value) != value:
                raise InputError(
                    f"The model {self.source} has {key} = {self[key]!r}; only {value!r} is"
                    " supported."
                )


def read_config(source: hub.Source, *kinds: str) -> Config:
    """The model's configuration, whose model_type must be one of `kinds`."""
    entries: Any = RANDOM_CONFIG
    if source != hub.RANDOM:
        entries = files.read_json(hub.model_folder(source) / hub.CONFIG)
    kind = entries.get("model_type") if isinstance(entries, dict) else None
    if kind not in kinds:
        raise InputError(
            f"The model {source} is of type {kind!r}; this needs one of type {' or '.join(kinds)}."
        )
    return Config(source, entries)


@dataclasses.dataclass(frozen=True)
class Weights:
    """The arrays under one prefix, in PyTorch's layouts. `weights / "name"` goes a level down."""

    read: Callable[[str, tuple[int, ...]], np.ndarray]
    dtype: DTypeLike  # of the operands of products, whose sums are float32
    prefix: str = ""
    kind: type[nnx.Variable] = nnx.Param
    checkpointed: bool = True  # so that kernels must stay float32, with their inputs first

    def __truediv__(self, name: str | int) -> Weights:
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def frozen(self) -> Weights:
        return dataclasses.replace(self, kind=Frozen)

    def for_inference(self) -> Weights:
        """For a network that is never saved, and so may hold its kernels as is fastest."""
        return dataclasses.replace(self.frozen(), checkpointed=False)

    def array(self, name: str, *shape: int) -> np.ndarray:
        return self.read(self.prefix + name, shape).astype(np.float32, copy=False)

    def variable(self, array: np.ndarray) -> nnx.Variable:
        return self.kind(_placed(array, np.float32))

    def kernel(self, array: np.ndarray) -> nnx.Variable:
        """An operand of products. For inference it is rounded once, not in every call."""
        return self.kind(_placed(array, np.float32 if self.checkpointed else self.dtype))


def open_weights(source: hub.Source, renames: Renames, dtype: DTypeLike) -> Weights:
    if source == hub.RANDOM:
        return Weights(_seeded, jnp.dtype(dtype))
    folder = hub.model_folder(source)
    stored = {
        _rename(key, renames): (key, array)
        for path in hub.model_files(source)
        if path.name not in (hub.CONFIG, hub.SHARD_INDEX)
        for key, array in _mapped(path).items()
    }

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        remedy = f"Use the weights that belong to its {hub.CONFIG}."
        if name not in stored:
            raise InputError(f"{folder} lacks the weight {name}. {remedy}")
        key, array = stored[name]
        if array.shape != shape:
            raise InputError(f"{folder}: {key} has shape {array.shape}, not {shape}. {remedy}")
        return array

    return Weights(read, jnp.dtype(dtype))


def _mapped(path: pathlib.Path) -> dict[str, np.ndarray]:
    """Views of the file's floating-point arrays. The library's reader would copy each."""
    try:
        safetensors.safe_open(path, "numpy")  # checks the header against the file
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Fetch the model again.") from error
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        key: np.ndarray(
            entry["shape"], _FLOATS[entry["dtype"]], data, start + entry["data_offsets"][0]
        )
        for key, entry in json.loads(data[8:start].tobytes()).items()
        if key != "__metadata__" and entry["dtype"] in _FLOATS
    }


def _placed(array: np.ndarray, dtype: DTypeLike) -> jax.Array:
    """Converts into aligned memory, which JAX takes over on a CPU without a second copy."""
    spare = np.empty(array.size * jnp.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    aligned = np.ndarray(array.shape, dtype, spare, -spare.ctypes.data % _ALIGNMENT)
    aligned[...] = array
    return jax.device_put(aligned)


def _rename(key: str, renames: Renames) -> str:
    for pattern, replacement in renames.items():
        key = re.sub(pattern, replacement, key)
    return key


def _seeded(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Kernels that keep the scale of their input, and batch norms that do nothing."""
    if len(shape) == 1:
        return np.full(shape, name.endswith(("weight", "running_var")))
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return generator.normal(0, math.prod(shape[1:]) ** -0.5, shape)
