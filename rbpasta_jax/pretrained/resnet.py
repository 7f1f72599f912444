"""ResNet (He et al., 2016), with frozen batch norm, from transformers' or timm's keys."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from rbpasta_jax.pretrained.convolution import convolve
from rbpasta_jax.pretrained.layers import FrozenBatchNorm, normalise
from rbpasta_jax.pretrained.weights import Weights

# Our names are timm's.
RENAMES = {
    r"^resnet\.": "",
    r"embedder\.embedder\.convolution": "conv1",
    r"embedder\.embedder\.normalization": "bn1",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    **{rf"encoder\.stages\.{i}\.layers": f"layer{i + 1}" for i in range(4)},
    **{rf"layer\.{i}\.convolution": f"conv{i + 1}" for i in range(3)},
    **{rf"layer\.{i}\.normalization": f"bn{i + 1}" for i in range(3)},
}
SUPPORTED = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}

# False on the padding below and right of an image. Zeroing the padding before every window makes
# the image's features exactly those that it has alone.
Mask = Bool[Array, "b height width"] | None


class ConvNorm(nnx.Module):
    def __init__(
        self, conv: Weights, norm: Weights, inputs: int, outputs: int, size: int, stride: int
    ):
        kernel = conv.array("weight", outputs, inputs, size, size)
        self.kernel = conv.kernel(kernel.transpose(2, 3, 1, 0))
        self.norm = FrozenBatchNorm(norm, outputs)
        self.stride, self.dtype = stride, conv.dtype

    def __call__(
        self, x: Float[Array, "b h w c"], mask: Mask = None
    ) -> Float[Array, "b h/stride w/stride d"]:
        kernel = self.kernel[...].astype(self.dtype)
        if len(kernel) > 1:
            x = _clear(x, mask)
        return self.norm(convolve(x.astype(self.dtype), kernel, self.stride))


class Residual(nnx.Module):
    def __init__(self, weights: Weights, inputs: int, outputs: int, stride: int, bottleneck: bool):
        narrow = outputs // 4
        shapes = (
            [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
            if bottleneck
            else [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        )
        self.layers = nnx.List(
            ConvNorm(weights / f"conv{i}", weights / f"bn{i}", *shape)
            for i, shape in enumerate(shapes, 1)
        )
        shortcut = weights / "downsample"
        self.shortcut = (
            ConvNorm(shortcut / 0, shortcut / 1, inputs, outputs, 1, stride)
            if inputs != outputs or stride > 1
            else None
        )

    def __call__(
        self, x: Float[Array, "b h w c"], mask: Mask = None
    ) -> Float[Array, "b h/stride w/stride d"]:
        y = self.layers[0](x, mask)
        for layer in self.layers[1:]:
            y = layer(jax.nn.relu(y), mask)
        return jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class Stage(nnx.Module):
    def __init__(self, weights: Weights, config: Mapping[str, Any], index: int, stride: int):
        inputs, self.channels = [config["embedding_size"], *config["hidden_sizes"]][index:][:2]
        weights = weights / f"layer{index + 1}"
        bottleneck = config["layer_type"] == "bottleneck"
        self.blocks = nnx.List(
            Residual(
                weights / i,
                self.channels if i else inputs,
                self.channels,
                1 if i else stride,
                bottleneck,
            )
            for i in range(config["depths"][index])
        )

    def __call__(
        self, x: Float[Array, "b h w c"], mask: Mask = None
    ) -> Float[Array, "b h/stride w/stride channels"]:
        for block in self.blocks:
            x = block(x, mask)
        return x


class ResNet(nnx.Module):
    """The stem and the first `stages` stages. As in the paper, training starts at the second."""

    def __init__(self, weights: Weights, config: Mapping[str, Any], stages: int):
        frozen = weights.frozen()
        self.stem = ConvNorm(frozen / "conv1", frozen / "bn1", 3, config["embedding_size"], 7, 2)
        self.stages = nnx.List(
            Stage(weights if i else frozen, config, i, 2 if i else 1) for i in range(stages)
        )
        self.stride: int = 2 ** (stages + 1)
        self.channels: int = config["hidden_sizes"][stages - 1]

    def __call__(
        self, images: UInt8[Array, "b h w 3"], mask: Mask = None
    ) -> Float[Array, "b h/stride w/stride channels"]:
        x = _max_pool(jax.nn.relu(_clear(self.stem(normalise(images), mask), mask)))
        for stage in self.stages:
            x = stage(x, mask)
        return x


def _clear(x: Float[Array, "b h w c"], mask: Mask) -> Float[Array, "b h w c"]:
    if mask is None:
        return x
    step = mask.shape[1] // x.shape[1]
    return x * mask[:, ::step, ::step, None]


def _max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b h/2 w/2 c"]:
    """Of 3x3 values that are not negative. On a CPU, reduce_window takes four times as long."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = jnp.maximum(jnp.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])
    return jnp.maximum(jnp.maximum(x[:, :, :-2:2], x[:, :, 1:-1:2]), x[:, :, 2::2])
