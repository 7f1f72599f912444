"""A fusion factor that prefers objects near the person.

python -m rbpasta_jax.main --config=examples/own_factor.py --workdir=runs/own_factor
"""

import numpy as np

from rbpasta_jax import register
from rbpasta_jax.configs import demo


@register.factor("nearness", weight=0.5)
def nearness(triplets):
    """A log-score for each triplet: minus the gap between its boxes, in heights of the person."""
    person, thing = triplets.candidates.boxes[triplets.pairs].swapaxes(0, 1)
    gap = np.maximum(thing[:, :2] - person[:, 2:], person[:, :2] - thing[:, 2:]).clip(0)
    return -np.hypot(*gap.T) / (person[:, 3] - person[:, 1])


def get_config():
    config = demo.get_config()
    config.fusion.factors += ("nearness",)
    return config
