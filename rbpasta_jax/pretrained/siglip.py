"""SigLIP (Zhai et al., 2023), which embeds pictures and phrases in one space."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.pretrained import compiling, hub, text, vit
from rbpasta_jax.pretrained.layers import ACTIVATIONS, LayerNorm, Linear, unit
from rbpasta_jax.pretrained.transformer import Attention, Tokens, Transformer
from rbpasta_jax.pretrained.weights import Config, Weights, open_weights, read_config
from tfds_hicodet import files
from tfds_hicodet.errors import InputError

TOKENIZER_CONFIG = "tokenizer_config.json"
FILES = (*hub.MODEL_FILES, text.TOKENIZER, TOKENIZER_CONFIG)


class ImageTower(nnx.Module):
    """The ViT and its pooling head, whose attention can be confined to a region."""

    def __init__(self, source: hub.Source, dtype: DTypeLike):
        config = read_config(source, "siglip")
        weights = open_weights(source, vit.RENAMES, dtype).for_inference()
        head, shape = weights / "head", vit.siglip_block(config["vision_config"])
        self.trunk = vit.siglip(weights, config)
        self.probe = head.variable(head.array("probe", 1, 1, shape.width))
        self.attention = Attention(_unpacked(head / "attention"), shape)
        self.norm = LayerNorm(head / "layernorm", shape.width, shape.epsilon)
        self.up = Linear(head / "up", shape.width, shape.hidden)
        self.down = Linear(head / "down", shape.hidden, shape.width)
        self.activation, self.cells = shape.activation, self.trunk.positions.shape[0]

    @property
    def side(self) -> int:
        """Of the square that it was trained on, in pixels."""
        return self.cells * self.trunk.stride

    def __call__(
        self, images: UInt8[Array, "b side side 3"], coverage: Float[Array, "b regions patches"]
    ) -> Float[Array, "b regions width"]:
        """Unit vectors. A region that covers all patches alike gets the published embedding."""
        return self.pool(self.trunk(images), coverage)

    def pool(
        self, maps: Float[Array, "b cells cells width"], coverage: Float[Array, "b regions patches"]
    ) -> Float[Array, "b regions width"]:
        patches = jax.lax.collapse(maps, 1, 3)
        probes = jnp.broadcast_to(self.probe[...], (*coverage.shape[:2], patches.shape[-1]))
        x = self.attention(Tokens(probes), Tokens(patches), bias=jnp.log(coverage))
        return unit(x + self.down(ACTIVATIONS[self.activation](self.up(self.norm(x)))))


class _TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Config):
        shape = vit.siglip_block(config)
        self.transformer = Transformer(
            weights / "blocks", shape, (vit.BASE | config)["num_hidden_layers"]
        )
        self.norm = LayerNorm(weights / "norm", shape.width, shape.epsilon)
        self.head = Linear(
            weights / "head", shape.width, config.get("projection_size", shape.width)
        )


def embed_phrases(
    source: hub.Source, phrases: Sequence[str], dtype: DTypeLike = jnp.float32
) -> Float[np.ndarray, "phrases width"]:
    """Their products with an image's unit vector are the model's logits, but for its bias."""
    config = read_config(source, "siglip")["text_config"]
    length, width = config.get("max_position_embeddings", 64), (vit.BASE | config)["hidden_size"]
    folder = hub.model_folder(source, FILES)
    tokenizer = text.load_tokenizer(folder)
    # It was trained on padded phrases without a mask, and reads its result off the last place.
    path = folder / TOKENIZER_CONFIG
    padding = tokenizer.token_to_id(str(files.read_json(path).get("pad_token")))
    if padding is None:
        raise InputError(f"{path} names no pad_token that the tokenizer has. Use the model's own.")
    tokenizer.enable_padding(pad_id=padding, length=length)
    tokenizer.enable_truncation(length)
    pieces = [tokenizer.encode(phrase).ids for phrase in phrases]

    weights = open_weights(source, vit.TEXT_RENAMES, dtype).for_inference()
    words = weights.array("words", config.get("vocab_size", 32000), width)
    positions, tower = weights.array("positions", length, width), _TextTower(weights, config)
    vectors = text.in_batches(lambda ids: _encode(tower, words[ids] + positions), np.array(pieces))
    return vectors * np.exp(weights.array("logit_scale", 1))


@compiling.jit
def _encode(tower: _TextTower, x: Float[Array, "b n width"]) -> Float[Array, "b width"]:
    return unit(tower.head(tower.norm(tower.transformer(Tokens(x)).values[:, -1])))


def _unpacked(weights: Weights) -> Weights:
    """PyTorch's own attention layer stores its query, key and value layers as one."""
    packed = ("query", "key", "value")

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        layer, kind = name.split(".")
        if layer not in packed:
            return weights.array(name, *shape)
        whole = weights.array(f"in_proj_{kind}", 3 * shape[0], *shape[1:])
        return np.split(whole, 3)[packed.index(layer)]

    return dataclasses.replace(weights, read=read, prefix="")
