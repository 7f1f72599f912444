"""Boxes and poses, in the vocabulary's terms, for images that come without them."""

import functools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import UInt8
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.configs import default
from rbpasta_jax.data.scenes import choose_things
from rbpasta_jax.pretrained.hub import model_folder
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import NO_POSES, Detections, Poses
from tfds_hicodet.vocabulary import PERSON, Vocabulary

if TYPE_CHECKING:
    from rbpasta_jax.detection.detector import Detector
    from rbpasta_jax.detection.pose import PoseEstimator

log = logging.getLogger(__name__)


@functools.cache
def _available(pose_model: str) -> str:
    """Only the default may be missing: the model is trained to do without poses."""
    try:
        model_folder(pose_model)
    except InputError as error:
        if pose_model != default.get_config().detector.pose:
            raise
        log.warning("Going on without poses. %s", error)
        return ""
    return pose_model


class Perception:
    """Each network is loaded when it is first needed."""

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary) -> None:
        self._config, self._vocabulary = config, vocabulary
        self._dtype = cluster.compute_dtype(config.model.dtype)

    @property
    def pose_model(self) -> str:
        """Its name, or "" if there is none."""
        return self._config.detector.pose and _available(self._config.detector.pose)

    def detect(self, images: Sequence[UInt8[np.ndarray, "height width 3"]]) -> list[Detections]:
        detector, objects = self._detector
        results = []
        for boxes, labels, scores in detector(images):
            known = objects[labels] >= 0
            results.append(Detections(boxes[known], objects[labels][known], scores[known]))
        return results

    def pose(self, image: UInt8[np.ndarray, "height width 3"], detections: Detections) -> Poses:
        things, _ = choose_things(detections, self._vocabulary, self._config.candidates)
        people = things.boxes[things.objects == self._vocabulary.person]
        return self._estimator(image, people) if len(people) and self.pose_model else NO_POSES

    @functools.cached_property
    def _detector(self) -> tuple["Detector", np.ndarray]:
        from rbpasta_jax.detection.detector import Detector

        name, objects = self._config.detector.name, self._vocabulary.objects
        threshold = self._config.candidates.min_score
        detector = Detector(
            name, size=self._config.detector.size, threshold=threshold, dtype=self._dtype
        )
        needed = {PERSON, *(thing for _, thing in self._vocabulary.class_names)}
        if unknown := sorted(needed - set(detector.labels)):
            message = f"{name} cannot detect {', '.join(unknown)}."
            if PERSON in unknown or len(unknown) == len(needed) - 1:
                raise InputError(f"{message} Give detections, or a detector trained on them.")
            log.warning("%s Their classes will not be found.", message)
        return detector, np.array(
            [objects.index(n) if n in objects else -1 for n in detector.labels]
        )

    @functools.cached_property
    def _estimator(self) -> "PoseEstimator":
        from rbpasta_jax.detection.pose import PoseEstimator

        return PoseEstimator(self.pose_model, dtype=self._dtype)
