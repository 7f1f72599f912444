"""A small `fast` on synthetic figures. It needs no download, so it has no SigLIP or DINOv2.

python -m rbpasta_jax.main --config=demo --workdir=W
"""

from ml_collections import ConfigDict

from rbpasta_jax.configs import fast


def get_config() -> ConfigDict:
    config = fast.get_config()
    config.data.source = "demo"
    config.data.folds = 0
    config.fusion.caption_model = ""
    config.backbone.name = "random"
    config.backbone.canvas = (128, 160)
    config.train.steps = 200
    config.train.batch_rows = 2
    config.train.log_every = 20
    return config
