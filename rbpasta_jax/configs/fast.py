"""Our best recipe, whose values are the defaults.

    rbpasta train FOLDER --workdir W

Its accuracy is in docs/results.md and its times are in docs/benchmarks.md.
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import default


def get_config() -> ConfigDict:
    return default.get_config()
