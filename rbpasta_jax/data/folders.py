"""Where prepared datasets, the cache and compiled programs are kept."""

import jax
from etils import epath

from rbpasta_jax.settings import Data
from tfds_hicodet.prepare import default_data_dir


def data_dir(data: Data) -> epath.Path:
    return epath.Path(data.dir or default_data_dir()).expanduser()


def cache_dir(data: Data | None = None) -> epath.Path:
    if data and data.cache_dir:
        return epath.Path(data.cache_dir).expanduser()
    return (data_dir(data) if data else epath.Path(default_data_dir())) / "rbpasta"


def keep_compiled(data: Data | None = None) -> None:
    """Later processes load compiled programs from the cache, unless JAX was given its own."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        if data and "://" in data.cache_dir:  # XLA keeps a GPU's tuning there, by plain file calls
            data = data._replace(cache_dir="")
        jax.config.update("jax_compilation_cache_dir", str(cache_dir(data) / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
