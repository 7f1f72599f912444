"""Hands a model's stored arrays to the modules that are built from them.

A module asks for each array by name and shape, so nothing is ever initialised and overwritten.
"""

from __future__ import annotations

import dataclasses
import math
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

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
    dtype: DTypeLike  # what the modules compute in; the arrays stay float32
    prefix: str = ""
    kind: type[nnx.Variable] = nnx.Param

    def __truediv__(self, name: str | int) -> Weights:
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}.")

    def frozen(self) -> Weights:
        return dataclasses.replace(self, kind=Frozen)

    def array(self, name: str, *shape: int) -> np.ndarray:
        return self.read(self.prefix + name, shape).astype(np.float32, copy=False)

    def variable(self, array: np.ndarray) -> nnx.Variable:
        return self.kind(jnp.asarray(np.ascontiguousarray(array)))


def open_weights(source: hub.Source, renames: Renames, dtype: DTypeLike) -> Weights:
    if source == hub.RANDOM:
        return Weights(_seeded, jnp.dtype(dtype))
    folder, keys = hub.model_folder(source), {}
    for path in hub.model_files(source):
        if path.name not in (hub.CONFIG, hub.SHARD_INDEX):
            try:
                file = safetensors.safe_open(path, "numpy")
            except safetensors.SafetensorError as error:
                raise InputError(f"{path} is damaged ({error}). Fetch the model again.") from error
            keys |= {_rename(key, renames): (file, key) for key in file.keys()}  # noqa: SIM118

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        remedy = f"Use the weights that belong to its {hub.CONFIG}."
        if name not in keys:
            raise InputError(f"{folder} lacks the weight {name}. {remedy}")
        file, key = keys[name]
        array = file.get_tensor(key)
        if array.shape != shape:
            raise InputError(f"{folder}: {key} has shape {array.shape}, not {shape}. {remedy}")
        return array

    return Weights(read, jnp.dtype(dtype))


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
