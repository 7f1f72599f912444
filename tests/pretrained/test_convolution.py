import jax
import numpy as np
import pytest

from rbpasta_jax.pretrained.convolution import convolve


def reference(x, kernel, stride):
    x, kernel, padding = x.astype("f"), kernel.astype("f"), [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


@pytest.mark.parametrize(
    ("size", "window", "stride", "dtype", "tolerance"),
    [
        ((3, 23, 9), 3, 1, "float32", 1e-4),
        ((2, 3, 5), 1, 1, "float32", 1e-4),
        ((3, 23, 9), 3, 1, "bfloat16", 2e-2),
        ((2, 6, 5), 3, 2, "bfloat16", 2e-2),
    ],
)
def test_the_cpu_paths_and_their_gradients_equal_a_convolution(
    size, window, stride, dtype, tolerance
):
    random, outputs = np.random.default_rng(0), 5 if window == 3 else 80
    x, kernel = (
        random.standard_normal(shape).astype(dtype)
        for shape in [(*size, 64), (window, window, 64, outputs)]
    )

    def results(function):
        y, backward = jax.vjp(lambda x, kernel: function(x, kernel, stride), x, kernel)
        cotangent = np.random.default_rng(1).standard_normal(y.shape).astype(y.dtype)
        return [array.astype("f") for array in (y, *backward(cotangent))]

    ours, theirs = (jax.jit(results, static_argnums=0)(f) for f in (convolve, reference))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("platform", "native"), [("tpu", True), ("cuda", True), ("cpu", False)])
def test_only_the_cpu_leaves_the_native_convolution(platform, native):
    step = jax.jit(jax.grad(lambda x, kernel: (convolve(x, kernel) ** 2).sum(), (0, 1)))
    arguments = np.zeros((1, 32, 32, 64), "f"), np.zeros((3, 3, 64, 64), "f")
    text = jax.export.export(step, platforms=[platform])(*arguments).mlir_module()
    assert ("stablehlo.convolution" in text) == native
    assert ("stablehlo.dot_general" in text) != native
