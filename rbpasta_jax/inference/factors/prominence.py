"""A photograph is more often about its largest person than about one in the background."""

import numpy as np
from jaxtyping import Float

from rbpasta_jax import register
from rbpasta_jax.inference.triplets import Triplets
from tfds_hicodet.boxes import area


@register.factor("prominence", weight=0.75)
def prominence(triplets: Triplets) -> Float[np.ndarray, " rows"]:
    images, areas = triplets.candidates.images, np.maximum(area(triplets.candidates.boxes[:, 0]), 1)
    largest = np.zeros(images.max() + 1)
    np.maximum.at(largest, images, areas)
    return np.log(areas / largest[images])[triplets.pairs]
