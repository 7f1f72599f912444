"""The small layers that every pretrained network is made of."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.pretrained.products import product
from rbpasta_jax.pretrained.weights import Weights

Statistics = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and deviation of R, G and B
IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalise(
    images: UInt8[Array, "b h w 3"], statistics: Statistics = IMAGENET
) -> Float[Array, "b h w 3"]:
    mean, deviation = 255 * np.array(statistics, np.float32)
    return (jnp.asarray(images, jnp.float32) - mean) * (1 / deviation)


def unit(x: Float[Array, "... width"]) -> Float[Array, "... width"]:
    x = x.astype(jnp.float32)
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def _swiglu(x: Float[Array, "... 2*hidden"]) -> Float[Array, "... hidden"]:
    gate, value = jnp.split(x, 2, axis=-1)
    return jax.nn.silu(gate) * value


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_pytorch_tanh": jax.nn.gelu,
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "relu": jax.nn.relu,
    "swiglu": _swiglu,
}


class Linear(nnx.Module):
    """Also loads a convolution whose `window` is all that it sees, flattened channel last."""

    def __init__(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        window: tuple[int, ...] = (),
        bias: bool = True,
    ):
        kernel = np.moveaxis(weights.array("weight", outputs, inputs, *window), 1, -1)
        kernel = kernel.reshape(outputs, -1)
        self.inputs_first = weights.checkpointed  # transposing is slow, so only where needed
        self.kernel = weights.kernel(kernel.T if self.inputs_first else kernel)
        self.bias = weights.variable(
            weights.array("bias", outputs) if bias else np.zeros(outputs, np.float32)
        )
        self.dtype = weights.dtype

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        kernel = self.kernel[...].astype(self.dtype)
        if self.inputs_first:
            y = product(rows, kernel)
        else:
            y = jnp.einsum("mi,oi->mo", rows, kernel, preferred_element_type=jnp.float32)
        y += self.bias[...].astype(y.dtype)
        return y.reshape(*x.shape[:-1], -1)


class BoxHead(nnx.Module):
    """DETR's three layers from a token to a box's centre and size, which it gives as corners."""

    def __init__(self, weights: Weights, width: int, activation: str):
        self.layers = nnx.List(
            Linear(weights / i, width, outputs) for i, outputs in enumerate((width, width, 4))
        )
        self.activation = activation

    def __call__(
        self, x: Float[Array, "b n width"], prior: Float[np.ndarray, "n 4"] | float = 0.0
    ) -> Float[Array, "b n 4"]:
        for layer in self.layers[:-1]:
            x = ACTIVATIONS[self.activation](layer(x))
        logits = self.layers[-1](x).astype(jnp.float32) + prior
        centres, sizes = jnp.split(jax.nn.sigmoid(logits), 2, -1)
        return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


class LayerNorm(nnx.Module):
    def __init__(self, weights: Weights, width: int, epsilon: float):
        self.scale = weights.variable(weights.array("weight", width))
        self.bias = weights.variable(weights.array("bias", width))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        centred = x - x.mean(-1, keepdims=True, dtype=jnp.float32)
        inverse = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + self.epsilon)
        return (centred * inverse * self.scale[...] + self.bias[...]).astype(x.dtype)


class FrozenBatchNorm(nnx.Module):
    """Batch normalisation with its stored statistics, as one multiplication and one addition."""

    def __init__(self, weights: Weights, width: int):
        scale, bias, mean, variance = (
            weights.array(name, width) for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale = scale / np.sqrt(variance + 1e-5)
        self.scale = weights.frozen().variable(scale)
        self.bias = weights.frozen().variable(bias - mean * scale)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return (x * self.scale[...] + self.bias[...]).astype(x.dtype)
