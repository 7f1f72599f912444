"""The `fast` model on synthetic figures, with a tiny random backbone. Needs no download.

python -m rbpasta_jax.main --config=demo --workdir=W
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.data.source = "demo"
    config.backbone.name = "random"
    config.backbone.canvas = (128, 160)
    config.train.steps = 200
    config.train.batch_rows = 2
    config.train.log_every = 20
    return config
