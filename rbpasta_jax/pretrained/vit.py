"""The vision transformer, as DINOv2, SigLIP, OWL-ViT and ViTPose each store it."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.pretrained.layers import IMAGENET, LayerNorm, Linear, Statistics, normalise
from rbpasta_jax.pretrained.transformer import BlockShape, Tokens, Transformer
from rbpasta_jax.pretrained.weights import Config, Weights

RENAMES = {
    r"^(dinov2|vision_model|backbone)\.": "",
    r"^embeddings\.(patch_embeddings\.projection|patch_embedding)": "patches",
    r"^embeddings\.position_embedding(s|\.weight)": "positions",
    r"^embeddings\.cls_token": "class_token",
    r"^encoder\.layers?": "blocks",
    r"^(post_)?layernorm": "norm",
    r"(attention\.attention|self_attn)": "attention",
    r"(output\.dense|out_proj)": "output",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    r"\b(layer_)?norm1|layernorm_before": "attention_norm",
    r"\b(layer_)?norm2|layernorm_after": "mlp_norm",
    r"mlp\.(fc1|weights_in)": "up",
    r"mlp\.(fc2|weights_out)": "down",
    r"layer_(scale\d)\.lambda1": r"\1",
}
# For the text tower that lies in one file with a ViT.
TEXT_RENAMES = {
    r"^vision_model": "unused",
    r"^text_model\.": "",
    r"^embeddings\.token_embedding\.weight": "words",
    r"^final_layer_norm": "norm",
    **RENAMES,
}
# transformers leaves out of config.json whatever equals these.
BASE = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 12}


class ViT(nnx.Module):
    """Gives the patch tokens after the final norm."""

    def __init__(
        self,
        weights: Weights,
        shape: BlockShape,
        *,
        depth: int,
        patch: int,
        positions: Float[np.ndarray, "rows columns width"],
        class_token: Float[np.ndarray, "1 1 width"] | None = None,
        statistics: Statistics = IMAGENET,
        shift: int = 0,
        clip_stem: bool = False,
    ):
        self.patches = Linear(weights / "patches", 3, shape.width, (patch, patch), not clip_stem)
        self.first_norm = (
            LayerNorm(weights / "pre_layernorm", shape.width, shape.epsilon) if clip_stem else None
        )
        self.positions = weights.variable(positions)
        self.class_token = None if class_token is None else weights.variable(class_token)
        self.transformer = Transformer(weights / "blocks", shape, depth)
        self.norm = LayerNorm(weights / "norm", shape.width, shape.epsilon)
        self.stride, self.channels = patch, shape.width
        self.statistics, self.shift = statistics, shift

    def __call__(
        self, images: UInt8[Array, "b h w 3"]
    ) -> Float[Array, "b h/stride w/stride channels"]:
        rows, columns = (side // self.stride for side in images.shape[1:3])
        return self.tokens(images)[:, : rows * columns].reshape(len(images), rows, columns, -1)

    def tokens(self, images: UInt8[Array, "b h w 3"]) -> Float[Array, "b tokens channels"]:
        """The patches row by row, and then any class token."""
        batch, patch = len(images), self.stride
        rows, columns = images.shape[1] // patch, images.shape[2] // patch
        x = normalise(images, self.statistics)
        x = jnp.pad(x, ((0, 0), (self.shift, 0), (self.shift, 0), (0, 0)))
        x = x[:, : rows * patch, : columns * patch].reshape(batch, rows, patch, columns, -1)
        x = self.patches(x.swapaxes(2, 3).reshape(batch, rows * columns, -1))
        positions = jnp.einsum(
            "yh,hwc,xw->yxc",
            _bicubic(rows, self.positions.shape[0]),
            self.positions[...],
            _bicubic(columns, self.positions.shape[1]),
            precision="highest",
        )
        x += positions.reshape(-1, self.channels).astype(x.dtype)
        if self.class_token is not None:
            x = jnp.concatenate([x, self.class_token[...].astype(x.dtype).repeat(batch, 0)], 1)
        if self.first_norm is not None:
            x = self.first_norm(x)
        return self.norm(self.transformer(Tokens(x)).values)


def dinov2(weights: Weights, config: Config) -> ViT:
    config.require(hidden_act="gelu")
    shape = dataclasses.replace(block_shape(config, 1e-6), layer_scale=True)
    if config.get("use_swiglu_ffn"):
        hidden = (shape.hidden * 2 // 3 + 7) // 8 * 8
        shape = dataclasses.replace(shape, hidden=hidden, activation="swiglu")
    side = config["image_size"] // config["patch_size"]
    positions = weights.array("positions", 1, 1 + side * side, shape.width)
    return ViT(
        weights,
        shape,
        depth=config["num_hidden_layers"],
        patch=config["patch_size"],
        positions=positions[0, 1:].reshape(side, side, -1),
        class_token=weights.array("class_token", 1, 1, shape.width) + positions[:, :1],
    )


def siglip(weights: Weights, config: Config) -> ViT:
    config = config.get("vision_config", config)
    shape, patch = siglip_block(config), config.get("patch_size", 16)
    side = config.get("image_size", 224) // patch
    return ViT(
        weights,
        shape,
        depth=(BASE | config)["num_hidden_layers"],
        patch=patch,
        positions=weights.array("positions", side * side, shape.width).reshape(side, side, -1),
        statistics=((0.5,) * 3, (0.5,) * 3),
    )


def siglip_block(config: Config) -> BlockShape:
    """Of either tower."""
    config.require(hidden_act="gelu_pytorch_tanh")
    return dataclasses.replace(
        block_shape(config, 1e-6),
        hidden=config.get("intermediate_size", 3072),
        activation="gelu_pytorch_tanh",
    )


def vitpose(weights: Weights, config: Config) -> ViT:
    config.require(hidden_act="gelu", num_experts=1, patch_size=[16, 16])
    shape = block_shape(config, 1e-12)
    rows, columns = (side // 16 for side in config.get("image_size", (256, 192)))
    positions = weights.array("positions", 1, 1 + rows * columns, shape.width)[0]
    return ViT(
        weights,
        shape,
        depth=(BASE | config)["num_hidden_layers"],
        patch=16,
        positions=(positions[1:] + positions[0]).reshape(rows, columns, -1),
        shift=2,  # its patch convolution is padded
    )


def block_shape(config: Config, epsilon: float) -> BlockShape:
    entries = BASE | config
    return BlockShape(
        width=entries["hidden_size"],
        heads=entries["num_attention_heads"],
        hidden=int(entries["hidden_size"] * entries.get("mlp_ratio", 4)),
        activation="gelu",
        epsilon=entries.get("layer_norm_eps", epsilon),
        norm_first=True,
    )


def _bicubic(new: int, old: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's bicubic resampling. jax.image's has another kernel (a = -0.5) and other edges."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    t, a = np.abs(taps - centres), -0.75
    shares = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4))
    return np.einsum("nt,nto->no", shares, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
