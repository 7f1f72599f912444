"""The one transformer block, for the ViTs, the text encoders and both halves of DETR."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from rbpasta_jax.pretrained.layers import ACTIVATIONS, LayerNorm, Linear
from rbpasta_jax.pretrained.products import matmul
from rbpasta_jax.pretrained.weights import Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockShape:
    width: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    norm_first: bool
    layer_scale: bool = False
    cross_attention: bool = False
    causal: bool = False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tokens:
    values: Float[Array, "b n width"]
    positions: Float[Array, "#b n width"] | None = None  # DETR adds these to queries and keys only
    mask: Bool[Array, "b n"] | None = None  # false for padding

    @property
    def placed(self) -> Float[Array, "b n width"]:
        return self.values if self.positions is None else self.values + self.positions


class Attention(nnx.Module):
    def __init__(self, weights: Weights, shape: BlockShape):
        self.query, self.key, self.value, self.output = (
            Linear(weights / name, shape.width, shape.width)
            for name in ("query", "key", "value", "output")
        )
        self.heads, self.causal = shape.heads, shape.causal

    def __call__(
        self, tokens: Tokens, memory: Tokens, bias: Float[Array, "b n keys"] | None = None
    ) -> Float[Array, "b n width"]:
        query, key, value = (
            x.reshape(*x.shape[:2], self.heads, -1)
            for x in (self.query(tokens.placed), self.key(memory.placed), self.value(memory.values))
        )
        query *= query.shape[-1] ** -0.5
        query, key, value = (x.astype(self.query.dtype) for x in (query, key, value))
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key, preferred_element_type=jnp.float32)
        if memory.mask is not None:
            scores += jnp.where(memory.mask, 0, -1e30)[:, None, None]
        if self.causal:
            scores += jnp.where(jnp.tri(scores.shape[-1], dtype=bool), 0, -1e30)
        if bias is not None:
            scores += bias[:, None]
        shares = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        # Dividing the mixed values, not the shares, saves a pass over the largest array.
        mixed = matmul(shares.astype(value.dtype), value.swapaxes(1, 2))
        mixed /= shares.sum(-1, keepdims=True)
        return self.output(mixed.swapaxes(1, 2).reshape(tokens.values.shape))


class Block(nnx.Module):
    def __init__(self, weights: Weights, shape: BlockShape):
        def norm(name: str) -> LayerNorm:
            return LayerNorm(weights / name, shape.width, shape.epsilon)

        if shape.layer_scale:
            weights = _with_scales_folded(weights, shape.width)
        self.attention = Attention(weights / "attention", shape)
        self.attention_norm = norm("attention_norm")
        if shape.cross_attention:
            self.cross = Attention(weights / "cross", shape)
            self.cross_norm = norm("cross_norm")
        gates = 2 if shape.activation == "swiglu" else 1
        self.up = Linear(weights / "up", shape.width, gates * shape.hidden)
        self.down = Linear(weights / "down", shape.hidden, shape.width)
        self.mlp_norm = norm("mlp_norm")
        self.shape = shape

    @jax.jit  # traced once for all of a transformer's blocks
    def __call__(self, tokens: Tokens, memory: Tokens | None = None) -> Tokens:
        def residual(x: Tokens, norm: LayerNorm, branch: Callable[[Tokens], Array]) -> Tokens:
            if self.shape.norm_first:
                values = x.values + branch(dataclasses.replace(x, values=norm(x.values)))
            else:
                values = norm(x.values + branch(x))
            return dataclasses.replace(x, values=values)

        activation = ACTIVATIONS[self.shape.activation]
        tokens = residual(tokens, self.attention_norm, lambda x: self.attention(x, x))
        if memory is not None:
            tokens = residual(tokens, self.cross_norm, lambda x: self.cross(x, memory))
        return residual(tokens, self.mlp_norm, lambda x: self.down(activation(self.up(x.values))))


def _with_scales_folded(block: Weights, width: int) -> Weights:
    """DINOv2 scales each branch's output, which is the same as scaling its last layer."""
    scales = {"attention.output": "scale1", "down": "scale2"}

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        array, layer = block.array(name, *shape), name.rpartition(".")[0]
        return (array.T * block.array(scales[layer], width)).T if layer in scales else array

    return dataclasses.replace(block, read=read, prefix="")


class Transformer(nnx.Module):
    def __init__(self, weights: Weights, shape: BlockShape, depth: int):
        self.blocks = nnx.List(Block(weights / i, shape) for i in range(depth))

    def __call__(self, tokens: Tokens, memory: Tokens | None = None) -> Tokens:
        for block in self.blocks:
            tokens = block(tokens, memory)
        return tokens
