"""Photographs in, ranked interactions out."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import keep_compiled
from rbpasta_jax.data.scenes import MOST_SCORED
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference import saved_model
from rbpasta_jax.inference.interactions import TOP, Box, Interaction, Prediction
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.inference.pipeline import Pipeline
from rbpasta_jax.inference.triplets import Triplets
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike

log = logging.getLogger(__name__)


class Predictor:
    """A model, with its detector and pose model. It needs no dataset.

    Args:
      folder: a finished run's workdir, or an exported model.
      top: the most interactions to give for one photograph.
      detector_size: the short side that the detector sees, in place of the run's.
      detector: a DETR's name or folder, in place of the run's.
      pose: the same for ViTPose; "" for no poses.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        top: int = TOP,
        detector_size: int | None = None,
        detector: PathLike | None = None,
        pose: PathLike | None = None,
    ) -> None:
        if top < 1:
            raise InputError(f"top cannot be {top}. It must be positive.")
        keep_compiled()  # not in the run's own cache, which belongs to the machine that trained it
        model = saved_model.load(folder)
        given = {
            "size": detector_size,
            "name": detector and str(detector),
            "pose": pose and str(pose),
        }
        options = {f"detector.{key}": value for key, value in given.items() if value is not None}
        self._pipeline = Pipeline(
            dataclasses.replace(model, settings=model.settings.changed(options))
        )
        self.vocabulary, self.batch_size, self._top = (
            model.vocabulary,
            cluster.rows_at_a_time(),
            top,
        )

    def __call__(self, image: Any, boxes: Any = None, keypoints: Any = None) -> Any:
        """The `Prediction` for one image, or a list of them for a list of images.

        Args:
          image: a path, an image file's bytes, a PIL image or an RGB array.
          boxes: in place of the detector's: (name, corners) or (name, corners, score) for each.
          keypoints: in place of the pose model's: 17 of (x, y, confidence) for each person's box.
        """
        is_one = hasattr(image, "__array_interface__") and np.ndim(image) != 4
        if (
            is_one
            or isinstance(image, str | bytes | bytearray | memoryview)
            or not isinstance(image, Iterable)
        ):
            return self([image], [boxes], [keypoints])[0]
        images = list(image)
        given = [[None] * len(images) if own is None else own for own in (boxes, keypoints)]
        if any(len(own) != len(images) for own in given):
            raise InputError(
                f"give one list of boxes, or keypoints, for each of the {len(images)} images."
            )
        results = []
        for start in range(0, len(images), self.batch_size):
            some = zip(
                *(own[start : start + self.batch_size] for own in (images, *given)), strict=True
            )
            objects = self.vocabulary.objects
            results += self.batch(
                [Photograph.of(one).with_boxes(b, k, objects) for one, b, k in some]
            )
        return results

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]:
        """On accelerators, `batch_size` photographs of one shape cost no more than one."""
        scenes = dict(enumerate(self._pipeline.scenes(photographs)))
        for people, objects in (scene.cut for scene in scenes.values() if scene.cut.any()):
            message = (
                "Left out %d people and %d objects: a photograph's best %d of each are scored."
            )
            log.warning(message, people, objects, MOST_SCORED)
        found: list[list[Interaction]] = [[] for _ in photographs]
        if triplets := self._pipeline.triplets(photographs, scenes):
            fused = triplets.predictions()
            for image in triplets.scenes:
                rows = np.flatnonzero(fused.images == image)
                best = rows[np.argsort(-fused.scores[rows], kind="stable")[: self._top]]
                found[image] = [_describe(triplets, fused, row) for row in best]
        return list(map(Prediction, found, photographs))


def _describe(triplets: Triplets, fused: Predictions, row: int) -> Interaction:
    pair, index, vocabulary = triplets.pairs[row], fused.classes[row], triplets.model.vocabulary
    size, parts = triplets.scenes[fused.images[row]].size, triplets.candidates.parts

    def box(corners: Float[np.ndarray, " 4"]) -> Box:
        x1, y1, x2, y2 = corners.astype(float).clip(0, np.tile(size, 2)).round(2).tolist()
        return x1, y1, x2, y2

    states: dict[str, dict[str, float]] = {}
    probabilities = _rounded(expit(triplets.logits.states[pair]))
    for (group, state), value in zip(vocabulary.part_states, probabilities, strict=True):
        states.setdefault(group, {})[state] = value
    verb, thing = vocabulary.classes[index]
    return Interaction(
        verb=vocabulary.verbs[verb],
        object=vocabulary.objects[thing],
        score=float(fused.scores[row]),
        human_box=box(fused.human_boxes[row]),
        object_box=box(fused.object_boxes[row]),
        attention=_by_part(expit(triplets.logits.attention[pair])),
        rule=_by_part(triplets.model.rules[index]),
        part_boxes={
            PARTS[i]: box(parts.boxes[pair, i]) for i in np.flatnonzero(parts.placed[pair])
        },
        part_states=states,
    )


def _rounded(values: Float[np.ndarray, " values"]) -> list[float]:
    return values.astype(float).round(4).tolist()


def _by_part(values: Float[np.ndarray, " parts"]) -> dict[str, float]:
    return dict(zip(PARTS, _rounded(values), strict=True))
