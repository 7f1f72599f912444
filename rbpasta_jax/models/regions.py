"""From pixels to one feature vector for each region."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.data.layout import Regions
from rbpasta_jax.pretrained.backbones import Backbone
from rbpasta_jax.pretrained.resnet import Stage

CROP_SIZE = 7
_CROPS_AT_A_TIME = 4


def mean_pool(
    feature_map: Float[Array, "height width channels"], boxes: Float[Array, "*boxes 4"]
) -> Float[Array, "*boxes channels"]:
    """The exact mean over each box, given as fractions of the image, in one matrix product."""
    height, width, channels = feature_map.shape
    weights = coverage(boxes, height, width).reshape(-1, height * width)
    pooled = weights.astype(feature_map.dtype) @ feature_map.reshape(-1, channels)
    return pooled.reshape(*boxes.shape[:-1], channels)


def coverage(
    boxes: Float[Array, "*boxes 4"], height: int, width: int
) -> Float[Array, "*boxes height*width"]:
    """The share of each box that lies in each cell of a grid."""
    rows = _cell_shares(boxes[..., 1], boxes[..., 3], height)
    columns = _cell_shares(boxes[..., 0], boxes[..., 2], width)
    return jax.lax.collapse(rows[..., :, None] * columns[..., None, :], boxes.ndim - 1)


def _cell_shares(
    start: Float[Array, "*boxes"], end: Float[Array, "*boxes"], cells: int
) -> Float[Array, "*boxes cells"]:
    start = jnp.minimum(start * cells, cells - 0.01)[..., None]
    end = jnp.maximum(end[..., None] * cells, start + 0.01)  # a flat box takes the cell it is in
    edges = jnp.arange(cells)
    overlap = jnp.maximum(jnp.minimum(end, edges + 1) - jnp.maximum(start, edges), 0)
    return overlap / overlap.sum(-1, keepdims=True)


def crop(
    feature_map: Float[Array, "height width channels"], boxes: Float[Array, "boxes 4"]
) -> Float[Array, "boxes 7 7 channels"]:
    """One bilinear sample at the centre of each of 7x7 bins."""
    centres = (jnp.arange(CROP_SIZE) + 0.5) / CROP_SIZE

    def neighbours(axis: int, cells: int) -> list[tuple[Array, Array]]:
        start, end = boxes[:, axis, None], boxes[:, axis + 2, None]
        position = jnp.clip((start + centres * (end - start)) * cells - 0.5, 0, cells - 1)
        below = position.astype(jnp.int32)
        share = (position - below).astype(feature_map.dtype)
        return [(below, 1 - share), (jnp.minimum(below + 1, cells - 1), share)]

    corners = [
        feature_map[y[:, :, None], x[:, None]] * (dy[:, :, None] * dx[:, None])[..., None]
        for y, dy in neighbours(1, feature_map.shape[0])
        for x, dx in neighbours(0, feature_map.shape[1])
    ]
    return sum(corners[1:], corners[0])


class RegionEncoder(nnx.Module):
    """A backbone and, in the paper's network, a last ResNet stage each for people and unions."""

    def __init__(
        self,
        backbone: Backbone,
        person_stage: Stage | None = None,
        union_stage: Stage | None = None,
    ) -> None:
        self.backbone, self.person_stage, self.union_stage = backbone, person_stage, union_stage

    @property
    def channels(self) -> tuple[int, int]:
        """Of pooled regions, and of people and unions."""
        return self.backbone.channels, (self.person_stage or self.backbone).channels

    def __call__(
        self, images: UInt8[Array, "rows height width 3"], boxes: Regions, *, training: bool
    ) -> Regions:
        return self.describe(self.backbone(images), boxes, training=training)

    def describe(
        self, maps: Float[Array, "rows h w channels"], boxes: Regions, *, training: bool
    ) -> Regions:
        def describe(stage: Stage | None, boxes: Float[Array, "rows *boxes 4"]) -> Array:
            if stage is None:
                return jax.vmap(mean_pool)(maps, boxes)
            # A loop of unknown length has no gradient, so only scoring can skip the padding.
            return _run_stage(stage, maps, boxes) if training else _run_unpadded(stage, maps, boxes)

        stages = (self.person_stage, None, None, None, self.union_stage)
        return Regions(*map(describe, stages, boxes))


def _run_stage(
    stage: Stage,
    maps: Float[Array, "rows height width channels"],
    boxes: Float[Array, "rows boxes 4"],
) -> Float[Array, "rows boxes features"]:
    crops = jax.vmap(crop)(maps, boxes)
    return stage(jax.lax.collapse(crops, 0, 2)).mean((1, 2)).reshape(*boxes.shape[:2], -1)


def _run_unpadded(
    stage: Stage,
    maps: Float[Array, "rows height width channels"],
    boxes: Float[Array, "rows boxes 4"],
) -> Float[Array, "rows boxes features"]:
    rows, capacity, _ = boxes.shape
    size = min(_CROPS_AT_A_TIME, capacity)
    used = jnp.max(boxes.any((0, 2)) * jnp.arange(1, capacity + 1))

    def run_chunk(chunk: Array, features: Array) -> Array:
        chunk_boxes = jax.lax.dynamic_slice_in_dim(boxes, chunk * size, size, axis=1)
        described = _run_stage(stage, maps, chunk_boxes)
        return jax.lax.dynamic_update_slice_in_dim(features, described, chunk * size, axis=1)

    features = jnp.zeros((rows, capacity, stage.channels), maps.dtype)
    return jax.lax.fori_loop(0, -(-used // size), run_chunk, features)
