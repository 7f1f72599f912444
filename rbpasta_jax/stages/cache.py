"""The one way in which work is known to be done: a file for each input of each stage."""

import collections
import contextlib
import hashlib
import zlib
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
import safetensors.numpy
from etils import epath

from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.content import content_key
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import write_atomically

Arrays = tuple[np.ndarray, ...]
_RECENT_BYTES, _BYTES_AN_ENTRY = 32 << 20, 1024


class Stage(Protocol):
    """A pure function of a batch. It is given pixels, boxes or phrases, and never a label."""

    name: str
    version: int  # raise it with any change to what the stage computes

    def fingerprint(self) -> Any:
        """Its settings and weights, as JSON."""

    def __call__(self, inputs: Sequence[Any], /) -> Sequence[Arrays]: ...


def _to_bytes(arrays: Sequence[np.ndarray]) -> bytes:
    """As safetensors, which has no checksum of its own."""
    named = {str(index): np.ascontiguousarray(array) for index, array in enumerate(arrays)}
    return safetensors.numpy.save(named | {"crc32": _checksum(list(named.values()))})


def _from_bytes(data: bytes) -> Arrays:
    named = safetensors.numpy.load(data)
    arrays = tuple(named[str(index)] for index in range(len(named) - 1))
    if named["crc32"] != _checksum(arrays):
        raise safetensors.SafetensorError("wrong checksum")
    return arrays


def cached(stage: Stage, inputs: Sequence[Any], root: epath.Path | None) -> list[Arrays]:
    """Computes only what `root` lacks or holds damaged. Hosts and jobs may share a root."""
    if not inputs or root is None:
        return list(stage(inputs)) if inputs else []
    folder = root / _stage_key(stage)
    paths = [folder / key[:2] / f"{key[2:]}.safetensors" for key in map(input_key, inputs)]
    found = {}
    for index, path in enumerate(paths):
        with contextlib.suppress(OSError, KeyError, safetensors.SafetensorError):
            found[index] = _from_bytes(path.read_bytes())
    if missing := [index for index in range(len(paths)) if index not in found]:
        for index, arrays in zip(missing, stage([inputs[i] for i in missing]), strict=True):
            found[index] = tuple(arrays)
            with contextlib.suppress(OSError, InputError):  # a cache only saves time
                write_atomically(paths[index], _to_bytes(arrays))
    return [found[index] for index in range(len(paths))]


class Cache:
    """The latest results in memory, in front of those in the folder `root`, if there is one."""

    def __init__(self, root: epath.Path | None = None) -> None:
        self.root, self._bytes = root, 0
        self._recent: collections.OrderedDict[tuple[str, str], Arrays] = collections.OrderedDict()

    def __call__(self, stage: Stage, inputs: Sequence[Any]) -> list[Arrays]:
        name = _stage_key(stage) if inputs else ""
        keys = [(name, input_key(own)) for own in inputs]
        new = {key: own for key, own in zip(keys, inputs, strict=True) if key not in self._recent}
        for key, arrays in zip(new, cached(stage, [*new.values()], self.root), strict=True):
            self._recent[key] = tuple(map(np.array, arrays))  # not views of a whole batch
            self._bytes += _size(arrays)
        for key in keys:
            self._recent.move_to_end(key)
        results = [self._recent[key] for key in keys]
        while self._bytes > _RECENT_BYTES:
            self._bytes -= _size(self._recent.popitem(last=False)[1])
        return results


def _size(arrays: Arrays) -> int:
    return _BYTES_AN_ENTRY + sum(array.nbytes for array in arrays)


def _stage_key(stage: Stage) -> str:
    return f"{stage.name}-{content_key(version=stage.version, of=stage.fingerprint())}"


def input_key(item: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(item):
        array = np.asarray(leaf.digest if isinstance(leaf, Photograph) else leaf)
        digest.update(repr((array.shape, array.dtype.str)).encode() + array.tobytes())
    return digest.hexdigest()[:32]


def _checksum(arrays: Sequence[np.ndarray]) -> np.ndarray:
    total = 0
    for array in arrays:
        total = zlib.crc32(repr((array.shape, array.dtype.str)).encode() + array.tobytes(), total)
    return np.array([total], np.uint32)
