"""The instance-level streams, which see whole boxes and no body part."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from rbpasta_jax import settings
from rbpasta_jax.data.layout import Layout, Regions
from rbpasta_jax.models import geometry
from rbpasta_jax.models.layers import Layers, Rivals, dropout, spread

# What each stream reads. The first three are the paper's.
STREAM_INPUTS = {
    "person": {"person"},
    "object": {"object"},
    "spatial": {"person", "geometry"},
    "joint": {"person", "object", "union", "geometry"},
}


def judges_pairs(stream: str) -> bool:
    """A stream that sees only one of the two boxes cannot tell that they do not interact."""
    return stream not in STREAM_INPUTS or "geometry" in STREAM_INPUTS[stream]


class InstanceStream(nnx.Module):
    def __init__(
        self,
        name: str,
        config: settings.Heads,
        channels: tuple[int, int],
        objects: int,
        outputs: int,
        layers: Layers,
    ) -> None:
        (pooled, staged), width, reads = channels, config.instance_width, STREAM_INPUTS[name]
        self.rate = config.dropout
        self.person = layers.linear(staged + pooled, width) if "person" in reads else None
        self.thing = layers.linear(pooled, width) if "object" in reads else None
        self.union = layers.linear(staged, width) if "union" in reads else None
        self.geometry = (
            layers.linear(geometry.PAIR_FEATURES, width) if "geometry" in reads else None
        )
        self.embedding = layers.embedding(objects, width)
        self.rivals = Rivals(width, layers) if config.rivals and judges_pairs(name) else None
        self.hidden = layers.linear(width, width)
        self.output = layers.linear(width, outputs, zero=True)

    def __call__(
        self, layout: Layout, regions: Regions, rngs: nnx.Rngs | None
    ) -> tuple[Float[Array, "rows pairs outputs"], Float[Array, "rows pairs width"]]:
        links = layout.links
        things = self.embedding(jnp.asarray(layout.things.objects))
        if self.thing:
            things += self.thing(regions.thing)
        hidden = spread(things, links.thing)
        if self.person:
            people = self.person(jnp.concatenate([regions.person, regions.scene], axis=-1))
            hidden += spread(people, links.person)
        if self.union:
            hidden += self.union(regions.union)
        if self.geometry:
            hidden += self.geometry(geometry.pair_geometry(layout))
        hidden = nnx.relu(hidden)
        if self.rivals:
            hidden += self.rivals(hidden, links)
        hidden = nnx.relu(self.hidden(dropout(hidden, self.rate, rngs)))
        hidden = dropout(hidden, self.rate, rngs)
        return self.output(hidden), hidden
