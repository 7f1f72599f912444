"""A backbone of one convolution.

python -m rbpasta_jax.main --config=examples/own_backbone.py --workdir=runs/own_backbone
"""

from flax import nnx

from rbpasta_jax import register
from rbpasta_jax.configs import demo


@register.backbone("patches")
class Patches(nnx.Module):
    stride, channels = 8, 32

    def __init__(self, name, dtype):
        """`name` is backbone.name, for weights to load. They must be the same every time."""
        self.embed = nnx.Conv(3, self.channels, (8, 8), 8, dtype=dtype, rngs=nnx.Rngs(0))

    def __call__(self, images):
        """uint8 [batch, height, width, 3] gives [batch, height / 8, width / 8, 32]."""
        return nnx.relu(self.embed(images / 127.5 - 1))


def get_config():
    config = demo.get_config()
    config.backbone.kind = "patches"
    return config
