"""DETR (Carion et al., 2020) for inference."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from rbpasta_jax.pretrained import resnet
from rbpasta_jax.pretrained.hub import Source
from rbpasta_jax.pretrained.layers import BoxHead, LayerNorm, Linear
from rbpasta_jax.pretrained.transformer import BlockShape, Tokens, Transformer
from rbpasta_jax.pretrained.weights import Config, Frozen, open_weights, read_config
from tfds_hicodet.errors import InputError

RENAMES = {
    r"^model\.": "",
    r"^backbone\.(conv_encoder\.)?model\.(_backbone\.)?": "backbone.",
    **resnet.RENAMES,
    r"^(encoder|decoder)\.layers": r"\1",
    r"self_attn_layer_norm": "attention_norm",
    r"encoder_attn_layer_norm": "cross_norm",
    r"final_layer_norm": "mlp_norm",
    "self_attn": "attention",
    "encoder_attn": "cross",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    r"o(ut)?_proj": "output",
    r"(mlp\.)?fc1": "up",
    r"(mlp\.)?fc2": "down",
}
TIMM_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3)}
EPSILON = 1e-5


def labels_of(source: Source) -> tuple[str, ...]:
    names = read_config(source, "detr")["id2label"]
    return tuple(names.get(str(index), str(index)) for index in range(len(names)))


class Detr(nnx.Module):
    def __init__(self, source: Source, dtype: DTypeLike):
        config = read_config(source, "detr")
        config.require(dilation=False, position_embedding_type="sine", activation_function="relu")
        weights = open_weights(source, RENAMES, dtype).for_inference()
        width = config["d_model"]

        def transformer(half: str) -> Transformer:
            shape = BlockShape(
                width=width,
                heads=config[f"{half}_attention_heads"],
                hidden=config[f"{half}_ffn_dim"],
                activation="relu",
                epsilon=EPSILON,
                norm_first=False,
                cross_attention=half == "decoder",
            )
            return Transformer(weights / half, shape, config[f"{half}_layers"])

        trunk = _trunk_config(config)
        self.labels = labels_of(source)
        self.backbone = resnet.ResNet(weights / "backbone", trunk, len(trunk["depths"]))
        self.projection = Linear(
            weights / "input_projection", self.backbone.channels, width, (1, 1)
        )
        self.encoder, self.decoder = transformer("encoder"), transformer("decoder")
        self.queries = weights.variable(
            weights.array("query_position_embeddings.weight", config["num_queries"], width)
        )
        self.norm = LayerNorm(weights / "decoder.layernorm", width, EPSILON)
        self.classifier = Linear(weights / "class_labels_classifier", width, len(self.labels) + 1)
        self.boxes = BoxHead(weights / "bbox_predictor.layers", width, "relu")
        self.takes_transposed = Frozen(jax.device_put(np.False_))

    def transposed(self) -> "Detr":
        """The same detector for images whose axes were swapped; its boxes are the originals'.

        It has the same structure, so a portrait runs in the program compiled for a landscape.
        """
        other = copy.copy(self)
        other.backbone = jax.tree.map(_swapped, self.backbone)
        other.takes_transposed = Frozen(jax.device_put(np.True_))
        return other

    def __call__(
        self, images: UInt8[Array, "b h w 3"], extents: Int[Array, "b 2"]
    ) -> tuple[Float[Array, "b queries labels+1"], Float[Array, "b queries 4"]]:
        """Probabilities, the last for no object, and corners as fractions of each image.

        Args:
          images: padded below and on the right to a multiple of the backbone's stride.
          extents: their heights and widths without the padding.
        """
        batch, height, width, _ = images.shape
        mask = (jnp.arange(height)[:, None] < extents[:, None, :1]) & (
            jnp.arange(width) < extents[:, None, 1:]
        )
        x = self.projection(self.backbone(images, mask))
        mask = mask[:, :: self.backbone.stride, :: self.backbone.stride]
        down = _sinusoids(mask[:, :, 0], x.shape[-1] // 2)[:, :, None]
        across = _sinusoids(mask[:, 0], x.shape[-1] // 2)[:, None]
        positions = jnp.concatenate(jnp.broadcast_arrays(down, across), -1).astype(x.dtype)
        positions = jnp.roll(positions, self.takes_transposed[...] * down.shape[-1], -1)
        memory = self.encoder(Tokens(*(jax.lax.collapse(a, 1, 3) for a in (x, positions, mask))))
        queries = self.queries[...][None].astype(x.dtype)
        start = Tokens(jnp.zeros_like(queries).repeat(batch, 0), queries)
        x = self.norm(self.decoder(start, memory).values)
        return jax.nn.softmax(self.classifier(x).astype(jnp.float32)), self.boxes(x)


def _swapped(array: Array) -> Array:
    """In NumPy, because JAX would compile a program for each shape of kernel."""
    if array.ndim == 4 and len(array) > 1:
        return jax.device_put(np.asarray(array).swapaxes(0, 1).copy())
    return array


def _sinusoids(valid: Bool[Array, "b n"], width: int) -> Float[Array, "b n width"]:
    places = 2 * np.pi * valid.cumsum(1) / (valid.sum(1, keepdims=True) + 1e-6)
    angles = places[..., None] / 10_000 ** (np.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(*valid.shape, width)


def _trunk_config(config: Config) -> Config:
    trunk = config.get("backbone_config") or config
    if trunk["model_type"] == "resnet":
        trunk.require(**resnet.SUPPORTED)
        return trunk
    name = str(trunk.get("backbone") or trunk.get("architecture"))
    if name not in TIMM_DEPTHS:
        raise InputError(
            f"The model {config.source} has the backbone {name}. Use one with a transformers"
            f" ResNet, or timm's {' or '.join(TIMM_DEPTHS)}."
        )
    return Config(
        config.source,
        {
            "embedding_size": 64,
            "hidden_sizes": (256, 512, 1024, 2048),
            "depths": TIMM_DEPTHS[name],
            "layer_type": "bottleneck",
        },
    )
