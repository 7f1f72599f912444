"""A loss that asks each pair to attend to few parts.

python -m rbpasta_jax.main --config=examples/own_loss.py --workdir=runs/own_loss
"""

from flax import nnx

from rbpasta_jax import register
from rbpasta_jax.configs import demo


@register.loss("sparse_attention", weight=0.05)
def sparse_attention(logits, targets):
    """A sum over the batch. `targets.counts` is false for padding."""
    return nnx.sigmoid(logits.attention).sum(where=targets.counts[..., None])


def get_config():
    config = demo.get_config()
    config.train.losses += ("sparse_attention",)
    return config
