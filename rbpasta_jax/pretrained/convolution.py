"""Two-dimensional convolution: XLA's own on accelerators, fewer multiplications on a CPU."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rbpasta_jax.pretrained.products import product

# Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products a tile in place of 144.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL = np.array([(6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)]) / 24
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
_FEWEST_CHANNELS, _FEWEST_PIXELS = 64, 512  # below these the transforms cost more than they save


@functools.partial(jax.jit, static_argnames="stride")  # traced once for a stage's equal blocks
def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c d"], stride: int = 1
) -> Float[Array, "b h/stride w/stride d"]:
    """Pads by half the kernel on every side, as PyTorch's ResNets do."""
    size, _, channels, _ = kernel.shape
    if size == 1:
        x = x[:, ::stride, ::stride]
        return product(x.reshape(-1, channels), kernel[0, 0]).reshape(*x.shape[:3], -1)
    native = functools.partial(_native, stride=stride)
    large = channels >= _FEWEST_CHANNELS and x.size >= _FEWEST_PIXELS * channels
    if (size, stride) == (3, 1) and large:
        return jax.lax.platform_dependent(x, kernel, cpu=_winograd, default=native)
    if x.dtype == jnp.bfloat16 and channels >= _FEWEST_CHANNELS:
        unfolded = functools.partial(_unfolded, stride=stride)
        return jax.lax.platform_dependent(x, kernel, cpu=unfolded, default=native)
    return native(x, kernel)


def _unfolded(x: Float[Array, "b h w c"], kernel: Float[Array, "k k c d"], stride: int) -> Array:
    """As one product, because XLA's convolution does not use a CPU's bfloat16 instructions."""
    (_, height, width, _), size = x.shape, len(kernel)
    x = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    windows = [
        x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)
    ]
    x = jnp.concatenate(windows, -1)
    return product(jax.lax.collapse(x, 0, 3), jax.lax.collapse(kernel, 0, 3)).reshape(
        *x.shape[:3], -1
    )


def _native(x: Array, kernel: Array, stride: int) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


def _winograd(x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c d"]) -> Array:
    (batch, height, width, channels), dtype = x.shape, x.dtype
    # bfloat16 has too few digits for the cancellations.
    x, kernel = x.astype(jnp.float32), kernel.astype(jnp.float32)
    rows, columns = -(-height // 4), -(-width // 4)
    x = jnp.pad(x, ((0, 0), (1, 4 * rows + 3 - height), (1, 4 * columns + 3 - width), (0, 0)))
    x = x.reshape(batch, rows + 1, 4, columns + 1, 4, channels)
    x = _combine(_INPUT, [x[:, :, :, i // 4 : i // 4 + columns, i % 4] for i in range(6)])
    x = _combine(_INPUT, [x[:, :, i // 4 : i // 4 + rows, i % 4] for i in range(6)])
    spectra = np.kron(_KERNEL, _KERNEL).astype(np.float32) @ kernel.reshape(9, -1)
    y = product(x.reshape(36, -1, channels), spectra.reshape(36, channels, -1))
    y = jnp.asarray(np.kron(_OUTPUT, _OUTPUT), y.dtype) @ y.reshape(36, -1)
    y = y.reshape(4, 4, batch, rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width].astype(dtype)


def _combine(matrix: Sequence[Sequence[int]], terms: Sequence[Array]) -> Array:
    """`matrix` times the stacked terms, written out because most of its entries are 0 or 1."""
    return jnp.stack([sum(m * t for m, t in zip(row, terms, strict=True) if m) for row in matrix])
