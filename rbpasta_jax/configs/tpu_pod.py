"""Rb-PaStaNet on a Cloud TPU slice of up to 64 chips. Not yet run on a TPU.

Every worker runs the same command; docs/scaling.md has it.
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import paper_decimal


def get_config() -> ConfigDict:
    config = paper_decimal.get_config()
    config.cluster.update(detect=True, model_axis=4)
    config.train.batch_rows = 64
    config.train.learning_rate *= 8  # the square root of the batch's growth
    config.data.workers = 8
    return config
