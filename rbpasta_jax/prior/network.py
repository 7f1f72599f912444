"""The layout prior: from two boxes and the object to verbs, active parts and their states.

It is written for NumPy and JAX alike, so that predicting compiles nothing.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtyping import Float

from rbpasta_jax.data.layout import AnyArray
from rbpasta_jax.data.parts import MIRRORED_PART

Weights = Mapping[str, AnyArray]
FEATURES, WIDTH = 19, 256


class LayoutLogits(NamedTuple):
    verbs: Float[AnyArray, "pairs verbs"]  # HICO-DET's
    interacts: Float[AnyArray, "pairs 1"]
    parts: Float[AnyArray, "pairs parts"]
    states: Float[AnyArray, "pairs states"]


def layout_logits(
    weights: Weights, boxes: Float[AnyArray, "pairs 2 4"], objects: Float[AnyArray, "pairs width"]
) -> LayoutLogits:
    """`objects` are rows of weights["objects"], or mixtures of them."""
    hidden = _features(boxes) @ weights["input"] + objects
    hidden = hidden.clip(0) @ weights["hidden"] + weights["hidden_bias"]
    hidden = hidden.clip(0)
    logits = LayoutLogits(
        *(hidden @ weights[n] + weights[f"{n}_bias"] for n in LayoutLogits._fields)
    )
    return logits._replace(parts=(logits.parts + logits.parts[:, MIRRORED_PART]) / 2)


def _features(boxes: Float[AnyArray, "pairs 2 4"]) -> Float[AnyArray, "pairs 19"]:
    """The same for a pair of any size, and for its mirror image."""
    xp: Any = boxes.__array_namespace__()
    low, high = boxes[..., :2], boxes[..., 2:]
    size = xp.maximum(high - low, 1e-3)
    person, thing, areas = size[:, 0], size[:, 1], size.prod(-1)
    offset = (low[:, 1] + high[:, 1] - low[:, 0] - high[:, 0]) / 2
    offset = xp.stack([xp.abs(offset[:, 0]), offset[:, 1]], -1)
    extent = high.min(1) - low.max(1)
    shared, scale = extent.clip(0).prod(-1, keepdims=True), xp.sqrt(areas[:, :1])
    features = [
        xp.log(thing / person),
        xp.log(size[..., 0] / size[..., 1]),
        xp.arcsinh(2 * offset / person),
        xp.arcsinh(2 * offset / thing),
        xp.arcsinh((2 * offset - thing) / person),
        xp.arcsinh((2 * offset + thing) / person),
        xp.arcsinh(8 * extent / scale),
        2 * shared / areas,
        4 * shared / (areas.sum(-1, keepdims=True) - shared),
        xp.arcsinh(8 * xp.linalg.norm((-extent).clip(0), axis=-1, keepdims=True) / scale),
        xp.arcsinh(2 * xp.linalg.norm(offset, axis=-1, keepdims=True) / scale),
    ]
    return xp.concatenate(features, -1).clip(-6, 6)
