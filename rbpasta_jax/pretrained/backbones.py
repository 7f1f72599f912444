"""Loads the networks that turn an image into a map of features."""

import jax.numpy as jnp
from jax.typing import DTypeLike

from rbpasta_jax.pretrained import resnet, vit
from rbpasta_jax.pretrained.hub import Source, model_folder, weights_fingerprint
from rbpasta_jax.pretrained.weights import open_weights, read_config

__all__ = ["Backbone", "load_backbone", "load_last_stage", "model_folder", "weights_fingerprint"]

# Each maps uint8 RGB [b, h, w, 3] to [b, h / stride, w / stride, channels].
Backbone = resnet.ResNet | vit.ViT

VITS = {"dinov2": vit.dinov2, "siglip": vit.siglip, "siglip_vision_model": vit.siglip}


def load_backbone(
    source: Source, *, dtype: DTypeLike = jnp.float32, trainable: bool = True
) -> Backbone:
    """A ResNet without its last stage, or a ViT. It multiplies in `dtype`.

    Args:
      trainable: if false, it has no `nnx.Param`, loads sooner and runs faster, but its
        variables have another layout and type than checkpoints hold.
    """
    config = read_config(source, "resnet", *VITS)
    build = VITS.get(config["model_type"])
    weights = open_weights(source, vit.RENAMES if build else resnet.RENAMES, dtype)
    if not trainable:
        weights = weights.for_inference()
    if build:
        return build(weights, config)
    config.require(**resnet.SUPPORTED)
    return resnet.ResNet(weights, config, stages=len(config["depths"]) - 1)


def load_last_stage(source: Source, *, dtype: DTypeLike = jnp.float32) -> resnet.Stage:
    """A fresh copy of a ResNet's last stage at stride 1, for crops of its backbone's map."""
    config = read_config(source, "resnet")
    config.require(**resnet.SUPPORTED)
    weights = open_weights(source, resnet.RENAMES, dtype)
    return resnet.Stage(weights, config, index=len(config["depths"]) - 1, stride=1)
