"""A reasoner that listens to the strongest part alone.

python -m rbpasta_jax.main --config=examples/own_reasoner.py --workdir=runs/own_reasoner
"""

from flax import nnx

from rbpasta_jax import register
from rbpasta_jax.configs import demo
from rbpasta_jax.models.reasoners import Reasoner


@register.reasoner("strongest_part")
class StrongestPart(Reasoner):
    def reason(self, parts, gates, thing):
        """[..., parts, width] and [..., rules, parts] give [..., rules, width]."""
        gated = gates[..., None] * parts[..., None, :, :]
        return nnx.relu(gated.max(-2) + thing)


def get_config():
    config = demo.get_config()
    config.model.reasoner = "strongest_part"
    return config
