"""ViTPose (Xu et al., 2022) for inference, with its simple or its classic decoder."""

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.pretrained import vit
from rbpasta_jax.pretrained.convolution import convolve
from rbpasta_jax.pretrained.hub import Source
from rbpasta_jax.pretrained.layers import FrozenBatchNorm
from rbpasta_jax.pretrained.weights import Weights, open_weights, read_config
from tfds_hicodet.body import KEYPOINTS

CLASSIC_WIDTH = 256


class Deconvolution(nnx.Module):
    """Doubles the resolution."""

    def __init__(self, head: Weights, number: int, inputs: int):
        kernel = head.array(f"deconv{number}.weight", inputs, CLASSIC_WIDTH, 4, 4)
        self.kernel = head.variable(kernel.transpose(2, 3, 0, 1)[::-1, ::-1])
        self.norm = FrozenBatchNorm(head / f"batchnorm{number}", CLASSIC_WIDTH)

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w d"]:
        x = jax.lax.conv_transpose(x, self.kernel[...].astype(x.dtype), (2, 2), "SAME")
        return jax.nn.relu(self.norm(x))


class ViTPose(nnx.Module):
    def __init__(self, source: Source, dtype: DTypeLike):
        config = read_config(source, "vitpose")
        weights = open_weights(source, vit.RENAMES, dtype).for_inference()
        self.backbone = vit.vitpose(weights, config["backbone_config"])
        self.size = tuple(side * self.backbone.stride for side in self.backbone.positions.shape[:2])
        self.simple = config.get("use_simple_decoder", True)
        self.upsampling = config.get("scale_factor", 4)
        head, widths = weights / "head", (self.backbone.channels, CLASSIC_WIDTH)
        self.deconvolutions = nnx.List(
            [] if self.simple else [Deconvolution(head, *pair) for pair in enumerate(widths, 1)]
        )
        shape = (widths[0], 3, 3) if self.simple else (CLASSIC_WIDTH, 1, 1)
        kernel = head.array("conv.weight", KEYPOINTS, *shape)
        self.kernel = head.variable(kernel.transpose(2, 3, 1, 0))
        self.bias = head.variable(head.array("conv.bias", KEYPOINTS))

    def __call__(self, crops: UInt8[Array, "b height width 3"]) -> Float[Array, "b keypoints h w"]:
        """Heat maps, for crops whose height and width are `size`."""
        x = self.backbone(crops)
        if self.simple:
            batch, rows, columns, channels = x.shape
            shape = (batch, rows * self.upsampling, columns * self.upsampling, channels)
            x = jax.image.resize(jax.nn.relu(x), shape, "bilinear")
        for layer in self.deconvolutions:
            x = layer(x)
        heat = convolve(x, self.kernel[...].astype(x.dtype)) + self.bias[...]
        return heat.transpose(0, 3, 1, 2)
