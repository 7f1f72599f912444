"""Matrix products and their gradients, in the forms that are fast on a CPU."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_CACHE_LINE = 16  # float32 values


def matmul(a: Float[Array, "*b m c"], b: Float[Array, "*b c d"]) -> Float[Array, "*b m d"]:
    """XLA uses a CPU's bfloat16 instructions only when it is asked for a float32 result."""
    return jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(a.dtype)


@jax.custom_vjp
def product(x: Float[Array, "*b m c"], kernel: Float[Array, "*b c d"]) -> Float[Array, "*b m d"]:
    """x @ kernel. On a CPU, XLA's own gradient spends as long transposing as multiplying."""
    return matmul(x, kernel)


def _gradients(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    def on_cpu(x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
        dx = matmul(dy, _transposed(kernel))
        if x.shape[-1] <= dy.shape[-1]:
            return dx, matmul(_transposed(x), dy)
        return dx, _transposed(matmul(_transposed(dy), x))

    return jax.lax.platform_dependent(
        *inputs, dy, cpu=on_cpu, default=lambda x, kernel, dy: (dy @ kernel.mT, x.mT @ dy)
    )


product.defvjp(lambda x, kernel: (matmul(x, kernel), (x, kernel)), _gradients)


def _transposed(x: Float[Array, "*b m n"]) -> Float[Array, "*b n m"]:
    """In strips one cache line wide; a plain transposition reads a line for every value."""
    strips = x.reshape(*x.shape[:-1], -1, math.gcd(x.shape[-1], _CACHE_LINE)).swapaxes(-3, -2)
    strips = jax.lax.optimization_barrier(strips).mT
    return jax.lax.optimization_barrier(strips.reshape(*x.shape[:-2], -1, x.shape[-2]))
