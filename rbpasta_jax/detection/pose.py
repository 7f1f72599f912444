"""Finds the keypoints of people whose boxes are known."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8
from scipy import ndimage

from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.pretrained import compiling
from rbpasta_jax.pretrained.hub import Source
from rbpasta_jax.pretrained.vitpose import ViTPose
from tfds_hicodet.body import KEYPOINTS

MARGIN = 1.25  # ViTPose sees this multiple of a person's box
_heat_maps = compiling.jit(ViTPose.__call__)


class PoseEstimator:
    """ViTPose. As in UDP (Huang et al., 2020), a window ends at its corner pixels' centres."""

    def __init__(self, name: Source, *, dtype: DTypeLike = jnp.float32):
        with jax.set_mesh(None):
            network = ViTPose(name, dtype)
        self._network, self._size = on_devices(network), np.array(network.size[::-1])

    def __call__(
        self, inputs: Sequence[tuple[UInt8[np.ndarray, "h w 3"], Float[np.ndarray, "people 4"]]]
    ) -> list[Float[np.ndarray, "people 17 3"]]:
        """The keypoints in each image's boxes. People of several images share a batch."""
        counts = [len(boxes) for _, boxes in inputs]
        if not sum(counts):
            return [np.zeros((0, KEYPOINTS, 3), np.float32) for _ in inputs]
        boxes = np.concatenate([boxes for _, boxes in inputs], dtype=np.float32)
        owners = np.repeat(np.arange(len(inputs)), counts)
        zooms = (np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3) / self._size).max(1, keepdims=True)
        spans = MARGIN * zooms * self._size
        origins = (boxes[:, :2] + boxes[:, 2:] - spans) / 2
        maps = run_in_batches(
            lambda _, crops: _heat_maps(self._network, crops),
            lambda i: (self._crop(inputs[owners[i]][0], origins[i], spans[i]),),
            [None] * len(boxes),
        )
        heat = np.stack(maps, dtype=np.float32)
        fractions = find_peaks(heat) / (np.array(heat.shape[:1:-1]) - 1)
        points = origins[:, None] + fractions * spans[:, None]
        confidences = heat.max((2, 3)).clip(0, 1)[..., None]
        keypoints = np.concatenate([points, confidences], -1).astype(np.float32)
        return np.split(keypoints, np.cumsum(counts)[:-1])

    def _crop(
        self,
        image: UInt8[np.ndarray, "height width 3"],
        origin: Float[np.ndarray, " 2"],
        span: Float[np.ndarray, " 2"],
    ) -> UInt8[np.ndarray, "rows columns 3"]:
        steps = np.diag((span / (self._size - 1))[::-1])
        planes = [
            ndimage.affine_transform(plane, steps, origin[::-1], tuple(self._size[::-1]), order=1)
            for plane in np.moveaxis(image, -1, 0)
        ]
        return np.stack(planes, -1)


def find_peaks(heat: Float[np.ndarray, "... h w"]) -> Float[np.ndarray, "... 2"]:
    """Each map's peak as x and y, refined by a Newton step on its logarithm (DARK, Zhang 2020)."""
    maps = heat.reshape(-1, *heat.shape[-2:])
    y, x = np.unravel_index(maps.reshape(len(maps), -1).argmax(1), maps.shape[1:])
    smooth = np.log(ndimage.gaussian_filter(maps, 0.8, radius=5, axes=(1, 2)).clip(0.001, 50))
    smooth = np.pad(smooth, ((0, 0), (1, 1), (1, 1)), "edge")

    def at(right: int, down: int) -> Float[np.ndarray, " maps"]:
        return smooth[np.arange(len(maps)), y + 1 + down, x + 1 + right]

    gradient = np.stack([at(1, 0) - at(-1, 0), at(0, 1) - at(0, -1)], -1) / 2
    xx, yy = at(1, 0) - 2 * at(0, 0) + at(-1, 0), at(0, 1) - 2 * at(0, 0) + at(0, -1)
    xy = (at(1, 1) - 2 * at(0, 0) + at(-1, -1) - xx - yy) / 2
    hessian = np.stack([xx, xy, xy, yy], -1).reshape(-1, 2, 2) + np.finfo("f").eps * np.eye(2)
    step = (np.linalg.pinv(hessian) @ gradient[..., None])[..., 0]
    return (np.stack([x, y], -1) - step).reshape(*heat.shape[:-2], 2)
