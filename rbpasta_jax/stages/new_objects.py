"""Boxes of objects that COCO lacks, found by their names with OWL-ViT."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image
from scipy.special import expit, log_softmax

from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.pretrained import compiling, hub, owlvit
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.records import Detections

OPTION = "--open-detector (detector.open)"
Queries = Float[np.ndarray, "objects width"]  # their products with a box's vector are its logits
_PROPOSALS = 64
# These bring OWL-ViT's logits to the scale of DETR's.
_SLOPE, _OFFSET = 1.5, 3.75
_RIVAL_MARGIN = 2.0  # a box is not taken for an object that another name fits far better


class EmbedObjects:
    name, version = "queries", 1

    def __init__(self, model: str) -> None:
        hub.model_folder(model, owlvit.FILES, OPTION)
        self._model = model

    def fingerprint(self) -> Any:
        return hub.weights_fingerprint(self._model, owlvit.FILES)

    def __call__(self, objects: Sequence[str]) -> list[tuple[Float[np.ndarray, " width"]]]:
        phrases = [f"a photo of a {name.replace('_', ' ')}" for name in objects]
        return list(zip(owlvit.embed_phrases(self._model, phrases)))


@compiling.jit
def _propose(
    network: owlvit.OwlVit, images: UInt8[Array, "rows side side 3"], queries: Queries
) -> tuple[Float[Array, "rows proposals 4"], Float[Array, "rows proposals width"]]:
    boxes, vectors = network(images)
    _, best = jax.lax.top_k((vectors @ queries.T).max(-1), min(_PROPOSALS, boxes.shape[1]))
    boxes, vectors = (jnp.take_along_axis(own, best[..., None], 1) for own in (boxes, vectors))
    return boxes, vectors.astype(jnp.float16)


@functools.lru_cache(1)
def _network(model: str, dtype: Any, _fingerprint: str) -> owlvit.OwlVit:
    return on_devices(owlvit.OwlVit(model, dtype))


class ProposeBoxes:
    """The boxes likeliest to be any of the objects, each with the vector that classifies it."""

    name, version = "proposals", 1

    def __init__(self, model: str, objects: Sequence[str], queries: Queries, dtype: Any) -> None:
        self._model, self._objects, self._queries, self._dtype = model, objects, queries, dtype

    def fingerprint(self) -> Any:
        weights = hub.weights_fingerprint(hub.model_folder(self._model, option=OPTION))
        return [weights, sorted(self._objects), np.dtype(self._dtype).name]

    def __call__(self, photographs: Sequence[Photograph]) -> list[tuple[np.ndarray, np.ndarray]]:
        network = _network(self._model, self._dtype, self.fingerprint()[0])
        found = run_in_batches(
            lambda _, images: _propose(network, images, self._queries),
            lambda index: (
                photographs[index].resized((network.side, network.side), Image.Resampling.BICUBIC),
            ),
            [None] * len(photographs),
        )
        return [
            (boxes * np.tile(photograph.size, 2), vectors)
            for photograph, (boxes, vectors) in zip(photographs, found, strict=True)
        ]


def classify(proposals: Sequence[np.ndarray], queries: Queries) -> Detections:
    """Each box as each object that it may be. Objects are numbered as `queries` are."""
    logits = proposals[1].astype(np.float32) @ queries.T
    rows, objects = np.nonzero(logits > logits.max(1, keepdims=True) - _RIVAL_MARGIN)
    return Detections(proposals[0][rows], objects, as_scores(logits)[rows, objects])


def as_scores(logits: Float[np.ndarray, "boxes objects"]) -> Float[np.ndarray, "boxes objects"]:
    return expit(_SLOPE * logits + _OFFSET) * np.exp(0.1 * log_softmax(logits, 1))
