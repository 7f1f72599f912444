"""How every network is compiled."""

import functools

import jax

# With its own kernels for matrix products, XLA's GPU compiler (JAX 0.11.2) aborts on the demo's
# encoder. This leaves the products to cuBLAS. Other devices ignore it.
OPTIONS = {"xla_gpu_enable_triton_gemm": False}

jit = functools.partial(jax.jit, compiler_options=OPTIONS)
