"""The stages that find boxes and poses, for photographs that come without them."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rbpasta_jax import register, settings
from rbpasta_jax.configs import default
from rbpasta_jax.detection import detector  # noqa: F401 (registers DETR)
from rbpasta_jax.pretrained.detr import labels_of
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.records import Detections, Poses

log = logging.getLogger(__name__)


class FindBoxes:
    """Gives boxes, their objects' names as UTF-8 rows, and scores. It knows no vocabulary."""

    name, version = "boxes", 1

    def __init__(self, options: settings.Detector, threshold: float, dtype: Any) -> None:
        self._options, self._threshold, self._dtype = options, threshold, dtype
        self._piece = register.detector[options.kind]

    def identity(self) -> list[Any]:
        name, option = self._options.name, "--detector (detector.name)"
        weights = self._piece.code or weights_fingerprint(model_folder(name, option=option))
        return [weights, self._options.size, self._threshold]

    def fingerprint(self) -> Any:
        own = self._piece.code and self._options.name
        return [*self.identity(), own, np.dtype(self._dtype).name]

    @functools.cached_property
    def network(self) -> Any:
        name, size = self._options.name, self._options.size
        self.identity()  # names the option if the weights cannot be had
        return self._piece.make(name, size=size, threshold=self._threshold, dtype=self._dtype)

    @functools.cached_property
    def labels(self) -> list[str]:
        """Without loading DETR, which a full cache never needs."""
        if self._piece.code:
            return list(map(normalise, self.network.labels))
        self.identity()
        return list(map(normalise, labels_of(self._options.name)))

    def __call__(self, photographs: Sequence[Photograph]) -> list[tuple[np.ndarray, ...]]:
        labels = np.array([label.encode() for label in self.labels])
        spelt = labels[:, None].view(np.uint8)
        found = self.network([photograph.pixels for photograph in photographs])
        return [
            ((np.reshape(boxes, (-1, 4)) * photograph.zoom), spelt[objects], np.asarray(scores))
            for photograph, (boxes, objects, scores) in zip(photographs, found, strict=True)
        ]


def named(found: Sequence[np.ndarray], objects: Sequence[str]) -> Detections:
    """The stage's boxes of these objects, numbered as they are."""
    boxes, spelt, scores = found
    index = {name.encode(): number for number, name in enumerate(objects)}
    numbers = np.array([index.get(row.tobytes().rstrip(b"\0"), -1) for row in spelt], int)
    return Detections(boxes, numbers, scores).take(numbers >= 0)


@functools.cache
def available_pose_model(name: str) -> str:
    """`name`, or "". Only the default may be missing: models are trained to do without poses."""
    try:
        return name if name and model_folder(name) else ""
    except InputError as error:
        if name != default.get_config().detector.pose:
            raise
        log.warning("Going on without poses. %s", error)
        return ""


class FindPoses:
    name, version = "poses", 1

    def __init__(self, model: str, dtype: Any) -> None:
        self._model, self._dtype = model, dtype

    def fingerprint(self) -> Any:
        return [weights_fingerprint(self._model), np.dtype(self._dtype).name]

    @functools.cached_property
    def _network(self) -> Any:
        from rbpasta_jax.detection.pose import PoseEstimator  # SciPy's filters are slow to import

        return PoseEstimator(self._model, dtype=self._dtype)

    def __call__(
        self, inputs: Sequence[tuple[Photograph, Float[np.ndarray, "people 4"]]]
    ) -> list[Poses]:
        found = self._network([(photo.pixels, boxes / photo.zoom) for photo, boxes in inputs])
        return [
            Poses(boxes, keypoints * np.append(photo.zoom[:2], 1))
            for (photo, boxes), keypoints in zip(inputs, found, strict=True)
        ]
