"""Builds the whole network that a configuration describes."""

import hashlib
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Int

from rbpasta_jax import cluster, register, settings
from rbpasta_jax.models.activity2vec import WordVectors
from rbpasta_jax.models.pastanet import PaStaNet
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.pretrained.backbones import load_backbone, load_last_stage
from rbpasta_jax.pretrained.hub import RANDOM, model_folder, weights_fingerprint
from tfds_hicodet.vocabulary import Vocabulary

PRETRAINED = "pretrained"


class Network(nnx.Module):
    """What training changes: the heads, and the encoder only if it is trainable."""

    def __init__(self, heads: PaStaNet, encoder: RegionEncoder | None) -> None:
        self.heads, self.encoder = heads, encoder


register.backbone(PRETRAINED)(load_backbone)


def load_encoder(backbone: settings.Backbone, dtype: Any) -> RegionEncoder | None:
    if backbone.kind == PRETRAINED and not backbone.name:
        return None
    if backbone.kind == PRETRAINED and backbone.name != RANDOM:
        model_folder(backbone.name, option="backbone.name")
    count = 2 if backbone.crop_stages else 0
    stages = [load_last_stage(backbone.name, dtype=dtype) for _ in range(count)]
    if backbone.kind == PRETRAINED and not backbone.trainable:  # this form cannot be saved
        return RegionEncoder(load_backbone(backbone.name, dtype=dtype, trainable=False), *stages)
    return RegionEncoder(register.backbone[backbone.kind].make(backbone.name, dtype=dtype), *stages)


def backbone_fingerprint(backbone: settings.Backbone, encoder: RegionEncoder | None) -> str:
    """Of its weights as they are loaded, before any training."""
    if backbone.kind == PRETRAINED:
        return backbone.name and weights_fingerprint(backbone.name)
    digest = hashlib.sha256(backbone.kind.encode())
    for array in jax.tree.leaves(encoder):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def word_vectors(model: str, vocabulary: Vocabulary) -> WordVectors | None:
    if not model or not vocabulary.part_states:
        return None
    from rbpasta_jax.pretrained.bert import embed_phrases

    groups, states = zip(*vocabulary.part_states, strict=True)
    phrases = [name.replace("_", " ") for name in (*groups, *states, *vocabulary.objects)]
    vectors = embed_phrases(model, phrases)
    parts, verbs, objects = np.split(vectors, [len(states), 2 * len(states)])
    return WordVectors(np.concatenate([parts, verbs], axis=1), objects)


def new_heads(
    options: settings.Settings,
    vocabulary: Vocabulary,
    class_counts: Int[np.ndarray, " classes"],
    encoder: RegionEncoder | None,
    words: WordVectors | None,
) -> PaStaNet:
    dtype = cluster.compute_dtype(options.model.dtype, pretrained=False)
    return PaStaNet(
        options.model,
        vocabulary,
        class_counts,
        encoder.channels if encoder else (1, 1),
        words,
        dtype,
        options.seed,
    )
