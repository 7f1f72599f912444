"""Where prepared datasets, the cache and compiled programs are kept."""

import jax
from etils import epath
from ml_collections import ConfigDict

from rbpasta_jax.configs import default
from tfds_hicodet.prepare import default_data_dir


def data_dir(data: ConfigDict) -> epath.Path:
    return epath.Path(data.dir or default_data_dir()).expanduser()


def cache_dir(data: ConfigDict) -> epath.Path:
    return epath.Path(data.cache_dir).expanduser() if data.cache_dir else data_dir(data) / "rbpasta"


def keep_compiled(data: ConfigDict | None = None) -> None:
    """Later processes load compiled programs from the cache, unless JAX was given its own."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache_dir(data or default.get_config().data) / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
