"""PaSta-R: from gated part vectors to class logits.

Every reasoner starts with a linear map of each part, which commutes with the gate. That map
therefore runs once, and only what follows it runs for each distinct rule row.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from rbpasta_jax import register
from rbpasta_jax.models.layers import Layers, dropout
from tfds_hicodet.body import GROUP_OF_PART, PARTS

_LIMBS = ((0, 1), (3, 2), (6, 7), (9, 8))  # right and left leg, right and left arm
_HIP, _HEAD = PARTS.index("hip"), PARTS.index("head")
_JOINED = (*_LIMBS, (1, _HIP), (2, _HIP), (7, _HEAD), (8, _HEAD), (_HIP, _HEAD))


@register.reasoner("linear")
class Reasoner(nnx.Module):
    """The Linear reasoner, and the first layer of the others."""

    def __init__(
        self, inputs: tuple[int, int], width: int, outputs: int, rate: float, layers: Layers
    ) -> None:
        is_linear = type(self) is Reasoner
        first = outputs if is_linear else width
        # Outputs start at zero, so that a class without examples is left to its rule.
        self.part_input = layers.per_part(inputs[0], first, zero=is_linear)
        self.thing_input = layers.linear(inputs[1], first, zero=is_linear)
        self.output = None if is_linear else layers.linear(width, outputs, zero=True)
        self.rate = rate
        self.build(width, layers)

    def build(self, width: int, layers: Layers) -> None:
        """Adds the layers of `reason`."""

    def reason(
        self,
        parts: Float[Array, "... parts width"],
        gates: Float[Array, "... kinds parts"],
        thing: Float[Array, "... 1 width"],
    ) -> Float[Array, "... kinds width"]:
        return gates @ parts + thing

    def __call__(
        self,
        parts: Float[Array, "rows pairs parts features"],
        gates: Float[Array, "rows pairs kinds parts"],
        thing: Float[Array, "rows pairs features"],
        rngs: nnx.Rngs | None = None,
    ) -> Float[Array, "rows pairs kinds outputs"]:
        parts = self.part_input(parts)
        hidden = self.reason(parts, gates.astype(parts.dtype), self.thing_input(thing)[:, :, None])
        return self.output(dropout(hidden, self.rate, rngs)) if self.output else hidden

    def linear(
        self,
        attended: Float[Array, "rows pairs parts features"],
        rules: list[Float[Array, "... outputs"]],
        thing: Float[Array, "rows pairs features"],
    ) -> Float[Array, "rows pairs outputs"]:
        """Without hidden layers, each output needs only its own class's rule row."""
        kernel = self.part_input.kernel[...].astype(attended.dtype)
        return self.thing_input(thing) + sum(
            rules[part] * (attended[:, :, part] @ kernel[group])
            for part, group in enumerate(GROUP_OF_PART)
        )


def _gated(parts: Array, gates: Array) -> Float[Array, "... kinds parts width"]:
    return gates[..., None] * parts[..., None, :, :]


@register.reasoner("mlp")
class Mlp(Reasoner):
    def build(self, width: int, layers: Layers) -> None:
        self.hidden = layers.linear(width, width)

    def reason(self, parts: Array, gates: Array, thing: Array) -> Array:
        return nnx.relu(self.hidden(nnx.relu(super().reason(parts, gates, thing))))


@register.reasoner("gcn")
class Gcn(Reasoner):
    """One graph convolution over the skeleton, with the object joined to every part."""

    def build(self, width: int, layers: Layers) -> None:
        self.hidden = layers.linear((len(PARTS) + 1) * width, width)

    def reason(self, parts: Array, gates: Array, thing: Array) -> Array:
        edges = np.eye(len(PARTS) + 1)
        edges[-1] = edges[:, -1] = 1
        for a, b in _JOINED:
            edges[a, b] = edges[b, a] = 1
        mix = jnp.asarray(edges / np.sqrt(np.outer(edges.sum(0), edges.sum(0))), parts.dtype)
        nodes = mix[:, :-1] @ _gated(parts, gates) + mix[:, -1:] * thing[..., None, :]
        return nnx.relu(self.hidden(nnx.relu(nodes).reshape(*gates.shape[:-1], -1)))


@register.reasoner("sequential")
class Sequential(Reasoner):
    """An LSTM that reads the parts in their fixed order."""

    def build(self, width: int, layers: Layers) -> None:
        self.cell = layers.lstm(width)

    def reason(self, parts: Array, gates: Array, thing: Array) -> Array:
        sequence = jnp.moveaxis(_gated(parts, gates) + thing[..., None, :], -2, 0)
        start = jnp.zeros_like(sequence[0])
        _, states = jax.lax.scan(
            lambda carry, part: self.cell(carry, part), (start, start), sequence
        )
        return states.mean(0)


@register.reasoner("tree")
class Tree(Reasoner):
    """Merges parts into limbs, limbs into the lower and upper body, and those with the object."""

    def build(self, width: int, layers: Layers) -> None:
        self.limb = layers.linear(2 * width, width)
        self.lower = layers.linear(3 * width, width)
        self.upper = layers.linear(3 * width, width)
        self.body = layers.linear(3 * width, width)

    def reason(self, parts: Array, gates: Array, thing: Array) -> Array:
        def merge(layer: nnx.Linear, *children: Array) -> Array:
            return nnx.relu(layer(jnp.concatenate(jnp.broadcast_arrays(*children), axis=-1)))

        leaves = jnp.moveaxis(_gated(parts, gates), -2, 0)
        limbs = [merge(self.limb, leaves[end], leaves[root]) for end, root in _LIMBS]
        lower = merge(self.lower, *limbs[:2], leaves[_HIP])
        upper = merge(self.upper, *limbs[2:], leaves[_HEAD])
        return merge(self.body, lower, upper, thing)
