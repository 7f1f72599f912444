"""Small layers that the model's branches share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from rbpasta_jax.data.layout import Links
from tfds_hicodet.body import GROUP_OF_PART, GROUPS

PART_GROUPS = np.array(GROUP_OF_PART)
_SIDES = np.array([np.flatnonzero(group == PART_GROUPS)[[0, -1]] for group in range(len(GROUPS))])


def per_pair(values: Any, index: Int[Array, "rows pairs"]) -> Any:
    """Spreads a tree of arrays [rows, people or things, ...] over the pairs."""
    return jax.tree.map(lambda leaf: jax.vmap(lambda row, at: row[at])(leaf, index), values)


def spread(values: Float[Array, "rows members ..."], index: Int[Array, "rows pairs"]) -> Array:
    """`per_pair` for activations. As a product, its gradient needs no scatter, which is slow."""
    chosen = jax.nn.one_hot(index, values.shape[1], dtype=values.dtype)
    return jnp.einsum("rpm,rm...->rp...", chosen, values, precision="highest")


def dropout(values: Array, rate: float, rngs: nnx.Rngs | None) -> Array:
    """Off without `rngs`. Parts and rule rows share their pair's mask."""
    if rngs is None or not rate:
        return values
    # A byte for each value, since drawing a whole number for each took a tenth of a step.
    rows, width, dropped = values.shape[:2], values.shape[-1], min(round(256 * rate), 255)
    numbers = jax.random.bits(rngs.dropout(), (*rows, -(-width // 4)), jnp.uint32)
    draws = jnp.concatenate([numbers >> shift & 255 for shift in (0, 8, 16, 24)], -1)[..., :width]
    kept = jnp.expand_dims(draws >= dropped, range(2, values.ndim - 1))
    return jnp.where(kept, values * (256 / (256 - dropped)), 0)


def _zeros(_key: Any, shape: tuple[int, ...], _dtype: Any) -> np.ndarray:
    return np.zeros(shape, np.float32)


class Layers:
    """Makes layers that share a compute type. NumPy draws their weights, so nothing compiles."""

    def __init__(self, dtype: Any, seed: int) -> None:
        self._dtype, self._rng = dtype, np.random.default_rng(seed)
        self._options: dict[str, Any] = {"dtype": dtype, "rngs": nnx.Rngs(seed)}

    def linear(self, inputs: int, outputs: int, *, bias: bool = True, zero: bool = False) -> Any:
        inits: dict[str, Any] = {
            "kernel_init": _zeros if zero else self._lecun,
            "bias_init": _zeros,
        }
        return nnx.Linear(inputs, outputs, use_bias=bias, **inits, **self._options)

    def per_part(self, inputs: int, outputs: int, *, bias: bool = False, zero: bool = False) -> Any:
        kernel = (_zeros if zero else self._lecun)(None, (len(GROUPS), inputs, outputs), None)
        return PartLinear(kernel, np.zeros_like(kernel[:, 0]) if bias else None, self._dtype)

    def embedding(self, entries: int, width: int) -> nnx.Embed:
        """Starts at zero, so that an object that training never shows stays neutral."""
        return nnx.Embed(entries, width, embedding_init=_zeros, **self._options)

    def lstm(self, width: int) -> nnx.OptimizedLSTMCell:
        inits: dict[str, Any] = dict.fromkeys(("kernel_init", "recurrent_kernel_init"), self._lecun)
        return nnx.OptimizedLSTMCell(width, width, bias_init=_zeros, **inits, **self._options)

    def _lecun(self, _key: Any, shape: tuple[int, ...], _dtype: Any) -> np.ndarray:
        return self._rng.standard_normal(shape, np.float32) * shape[-2] ** -0.5


class PartLinear(nnx.Module):
    """A linear layer for each group of parts; left and right share theirs."""

    def __init__(self, kernel: np.ndarray, bias: np.ndarray | None, dtype: Any) -> None:
        self.kernel = nnx.Param(kernel)
        self.bias = None if bias is None else nnx.Param(bias)
        self.dtype = dtype

    def __call__(
        self, parts: Float[Array, "... parts inputs"]
    ) -> Float[Array, "... parts outputs"]:
        parts, kernel = parts.astype(self.dtype), self.kernel[...].astype(self.dtype)
        (_, inputs, width), count = kernel.shape, parts[..., 0, 0].size
        if inputs * width <= count * (inputs + width):
            outputs = jnp.einsum("...pi,pio->...po", parts, kernel[PART_GROUPS])
        else:  # a copy of a wide kernel for each part takes longer than the product
            sides = jnp.stack([parts[..., part, :] for part in _SIDES.ravel()])
            sides = (sides.reshape(len(GROUPS), -1, inputs) @ kernel).reshape(*sides.shape[:-1], -1)
            outputs = jnp.stack([sides[i] for i in np.unique(_SIDES, return_index=True)[1]], -2)
        return outputs if self.bias is None else outputs + self.bias[PART_GROUPS].astype(self.dtype)


class Rivals(nnx.Module):
    """Attention among the pairs that share an object, and among those that share a person."""

    def __init__(self, width: int, layers: Layers) -> None:
        self.head_width = width // 4
        self.project = layers.linear(width, 6 * self.head_width)
        self.output = layers.linear(4 * self.head_width, width, zero=True)

    def __call__(
        self, pairs: Float[Array, "rows pairs width"], links: Links
    ) -> Float[Array, "rows pairs width"]:
        projected = self.project(pairs).reshape(*pairs.shape[:2], 3, 2, self.head_width)
        query, key, value = jnp.moveaxis(projected, 2, 0)
        shared = jnp.stack([links.thing, links.person], axis=1)
        related = (shared[..., None] == shared[..., None, :]) & links.valid[:, None, None]
        heard = jax.nn.dot_product_attention(query, key, value, mask=related)
        # The difference from its own value tells a pair whether a rival fits better.
        both = jnp.concatenate([heard, nnx.relu(heard - value)], axis=-1)
        return self.output(both.reshape(*pairs.shape[:2], -1))
