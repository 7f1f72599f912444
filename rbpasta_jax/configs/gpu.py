"""The `fast` recipe with a batch for the GPUs of one machine."""

from ml_collections import ConfigDict

from rbpasta_jax.configs import fast


def get_config() -> ConfigDict:
    config = fast.get_config()
    config.train.batch_rows = 32
    config.data.table_gb = 24.0
    return config
