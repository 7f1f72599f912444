"""BERT (Devlin et al., 2019), for the language vectors of part states."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rbpasta_jax.pretrained import compiling, hub, text
from rbpasta_jax.pretrained.layers import LayerNorm
from rbpasta_jax.pretrained.transformer import BlockShape, Tokens, Transformer
from rbpasta_jax.pretrained.weights import open_weights, read_config
from tfds_hicodet.errors import InputError

RENAMES = {
    r"^(bert\.)?(embeddings\.)?": "",
    r"gamma$": "weight",
    r"beta$": "bias",
    r"^encoder\.layer": "blocks",
    r"attention\.self": "attention",
    r"attention\.output\.dense": "attention.output",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "mlp_norm",
}


def embed_phrases(source: hub.Source, phrases: Sequence[str]) -> Float[np.ndarray, "phrases width"]:
    """The mean of the last layer over each phrase's word pieces, without [CLS] and [SEP]."""
    config = read_config(source, "bert")
    config.require(hidden_act="gelu", position_embedding_type="absolute")
    width, longest = config["hidden_size"], config["max_position_embeddings"]
    if not phrases:
        return np.zeros((0, width), np.float32)
    tokenizer = text.load_tokenizer(hub.model_folder(source, (*hub.MODEL_FILES, text.TOKENIZER)))
    pieces = [tokenizer.encode(phrase).ids for phrase in phrases]
    lengths = np.array([len(ids) for ids in pieces])
    for phrase, length in zip(phrases, lengths, strict=True):
        if not 2 < length <= longest:
            raise InputError(f"The phrase {phrase[:60]!r} needs 1 to {longest - 2} word pieces.")
    places = np.arange(lengths.max())
    mask = places < lengths[:, None]
    ids = np.zeros(mask.shape, int)
    ids[mask] = np.concatenate(pieces)

    weights = open_weights(source, RENAMES, jnp.float32).for_inference()
    words = weights.array("word_embeddings.weight", config["vocab_size"], width)
    offsets = (
        weights.array("position_embeddings.weight", longest, width)[places]
        + weights.array("token_type_embeddings.weight", config["type_vocab_size"], width)[0]
    )
    shape = BlockShape(
        width=width,
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        activation="gelu",
        epsilon=config["layer_norm_eps"],
        norm_first=False,
    )
    norm = LayerNorm(weights / "LayerNorm", width, shape.epsilon)
    transformer = Transformer(weights / "blocks", shape, config["num_hidden_layers"])
    states = text.in_batches(
        lambda ids, mask: _encode(norm, transformer, words[ids] + offsets, mask), ids, mask
    )
    inner = (places > 0) & (places < lengths[:, None] - 1)
    return states.mean(1, where=inner[..., None])


@compiling.jit
def _encode(
    norm: LayerNorm,
    transformer: Transformer,
    x: Float[Array, "b n width"],
    mask: Bool[Array, "b n"],
) -> Float[Array, "b n width"]:
    return transformer(Tokens(norm(x), mask=mask)).values
