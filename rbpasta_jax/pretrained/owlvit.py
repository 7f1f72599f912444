"""OWL-ViT (Minderer et al., 2022), which finds the objects that phrases name."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from rbpasta_jax.pretrained import compiling, hub, text, vit
from rbpasta_jax.pretrained.layers import BoxHead, LayerNorm, Linear, unit
from rbpasta_jax.pretrained.transformer import BlockShape, Tokens, Transformer
from rbpasta_jax.pretrained.weights import Config, Weights, open_weights, read_config

NAME = "google/owlvit-base-patch32"
FILES = (*hub.MODEL_FILES, *text.CLIP_FILES)

_STATISTICS = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
_RENAMES = {r"^owlvit\.": "", r"^box_head\.dense": "box_head.", **vit.RENAMES}
_TEXT_RENAMES = {r"^owlvit\.": "", **vit.TEXT_RENAMES}
# transformers leaves out of config.json whatever equals these.
_VISION = vit.BASE | {"intermediate_size": 3072, "image_size": 768, "patch_size": 32}
_TEXT = vit.BASE | {
    "hidden_size": 512,
    "num_attention_heads": 8,
    "intermediate_size": 2048,
    "max_position_embeddings": 16,
    "vocab_size": 49408,
}


class OwlVit(nnx.Module):
    def __init__(self, source: hub.Source, dtype: DTypeLike):
        config = read_config(source, "owlvit")
        vision, outputs = _tower(config, "vision", _VISION), _embedding_width(config)
        weights, shape = open_weights(source, _RENAMES, dtype).for_inference(), _block_shape(vision)
        width, cells = shape.width, vision["image_size"] // vision["patch_size"]
        positions = weights.array("positions", 1 + cells * cells, width)
        self.trunk = vit.ViT(
            weights,
            shape,
            depth=vision["num_hidden_layers"],
            patch=vision["patch_size"],
            positions=positions[1:].reshape(cells, cells, width),
            class_token=weights.array("embeddings.class_embedding", width) + positions[None, :1],
            statistics=_STATISTICS,
            clip_stem=True,
        )
        self.norm = LayerNorm(weights / "layer_norm", width, shape.epsilon)
        self.boxes = BoxHead(weights / "box_head", width, "gelu")
        self.embedding = Linear(weights / "class_head.dense0", width, outputs)
        self.shift = Linear(weights / "class_head.logit_shift", width, 1)
        self.scale = Linear(weights / "class_head.logit_scale", width, 1)
        self.side: int = vision["image_size"]

    def __call__(
        self, images: UInt8[Array, "b side side 3"]
    ) -> tuple[Float[Array, "b patches 4"], Float[Array, "b patches width+1"]]:
        """Corners as fractions of the image, and vectors to multiply with `embed_phrases`."""
        tokens = self.trunk.tokens(images)
        x = self.norm(tokens[:, :-1] * tokens[:, -1:])
        shift, scale = (layer(x).astype(jnp.float32) for layer in (self.shift, self.scale))
        vectors = jnp.concatenate([unit(self.embedding(x)), shift], -1) * (jax.nn.elu(scale) + 1)
        return self.boxes(x, _box_prior(self.side // self.trunk.stride)), vectors


class _TextTower(nnx.Module):
    def __init__(self, weights: Weights, config: Config, outputs: int):
        shape = dataclasses.replace(_block_shape(config), causal=True)
        self.transformer = Transformer(weights / "blocks", shape, config["num_hidden_layers"])
        self.norm = LayerNorm(weights / "norm", shape.width, shape.epsilon)
        self.head = Linear(weights / "text_projection", shape.width, outputs, bias=False)


def embed_phrases(
    source: hub.Source, phrases: Sequence[str]
) -> Float[np.ndarray, "phrases width+1"]:
    """Their products with a box's vector are the model's logits. Long phrases are cut short."""
    whole = read_config(source, "owlvit")
    config, outputs = _tower(whole, "text", _TEXT), _embedding_width(whole)
    if not phrases:
        return np.zeros((0, outputs + 1), np.float32)
    length, width = config["max_position_embeddings"], config["hidden_size"]
    tokenizer = text.load_clip_tokenizer(hub.model_folder(source, FILES))
    tokenizer.enable_padding(length=length)  # no token sees those after it, so any padding does
    tokenizer.enable_truncation(length)
    pieces = [tokenizer.encode(phrase) for phrase in phrases]

    weights = open_weights(source, _TEXT_RENAMES, jnp.float32).for_inference()
    words = weights.array("words", config["vocab_size"], width)
    positions = weights.array("positions", length, width)
    tower = _TextTower(weights, config, outputs)
    vectors = text.in_batches(
        lambda ids, last: _encode(tower, words[ids] + positions, last),
        np.array([piece.ids for piece in pieces]),
        np.array([sum(piece.attention_mask) - 1 for piece in pieces]),
    )
    return np.pad(vectors, ((0, 0), (0, 1)), constant_values=1)  # this 1 picks up the box's shift


@compiling.jit
def _encode(
    tower: _TextTower, x: Float[Array, "b n width"], last: Int[Array, " b"]
) -> Float[Array, "b outputs"]:
    states = tower.transformer(Tokens(x)).values
    return unit(tower.head(tower.norm(states[jnp.arange(len(x)), last])))


def _tower(config: Config, kind: str, defaults: dict[str, int]) -> Config:
    return Config(config.source, defaults | (config.get(f"{kind}_config") or {}))


def _embedding_width(config: Config) -> int:
    return config.get("projection_dim", 512)


def _block_shape(config: Config) -> BlockShape:
    config.require(hidden_act="quick_gelu")
    return dataclasses.replace(
        vit.block_shape(config, 1e-5), hidden=config["intermediate_size"], activation="quick_gelu"
    )


def _box_prior(cells: int) -> Float[np.ndarray, "patches 4"]:
    """Logits of a box the size of a patch, centred on the patch's lower right corner."""
    y, x = np.indices((cells, cells), np.float32).reshape(2, -1) + 1
    boxes = np.stack(np.broadcast_arrays(x, y, np.float32(1), np.float32(1)), -1) / cells
    return np.log(boxes + 1e-4) - np.log1p(1e-4 - boxes)
