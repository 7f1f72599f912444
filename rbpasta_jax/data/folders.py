"""Where prepared datasets, the cache and compiled programs are kept."""

import contextlib
import os

import jax
from etils import epath
from jax._src import compilation_cache, lru_cache

from rbpasta_jax.settings import Data
from tfds_hicodet.prepare import default_data_dir


def data_dir(data: Data) -> epath.Path:
    return epath.Path(data.dir or default_data_dir()).expanduser()


def cache_dir(data: Data | None = None) -> epath.Path:
    if data and data.cache_dir:
        return epath.Path(data.cache_dir).expanduser()
    return (data_dir(data) if data else epath.Path(default_data_dir())) / "rbpasta"


def keep_compiled(data: Data | None = None) -> None:
    """Later processes load compiled programs from the cache, unless JAX was given its own.

    This holds for the whole process, so only the program that owns the process may call it.
    """
    given = jax.config.values
    if not (folder := given["jax_compilation_cache_dir"]):
        if data and "://" in data.cache_dir:  # XLA keeps a GPU's tuning there, by plain file calls
            data = data._replace(cache_dir="")
        jax.config.update("jax_compilation_cache_dir", folder := str(cache_dir(data) / "compiled"))
    if given.get("jax_persistent_cache_min_compile_time_secs") == 1:  # JAX's default
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if "://" not in folder:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        if not os.access(folder, os.W_OK):  # XLA would try to write that tuning
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    compilation_cache.get_file_cache = _open_programs  # JAX has no public way to choose the store


class _Programs(lru_cache.LRUCache):
    """JAX's own store writes in place, never replaces a damaged entry, and warns at each fault."""

    def get(self, key: str) -> bytes | None:
        try:
            if (program := super().get(key)) is not None:
                compilation_cache.decompress_executable(program)
            return program
        except Exception:  # each of the compression libraries has errors of its own
            with contextlib.suppress(OSError):
                (self.path / f"{key}-cache").unlink()
            return None

    def put(self, key: str, value: bytes) -> None:
        with contextlib.suppress(OSError):
            super().put(key, value)


def _open_programs(path: str) -> tuple[_Programs, str] | None:
    try:
        return _Programs(path, max_size=jax.config.values["jax_compilation_cache_max_size"]), path
    except OSError:
        return None
