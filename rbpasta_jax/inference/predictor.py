"""A photograph in, ranked interactions out."""

import os
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import keep_compiled
from rbpasta_jax.data.scenes import Scene, build_scene
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.captions import CaptionMatcher, Matches
from rbpasta_jax.inference.features import FeatureExtractor
from rbpasta_jax.inference.interactions import (
    DETECTOR_SIZE,
    TOP,
    Box,
    Interaction,
    Photograph,
    Prediction,
)
from rbpasta_jax.inference.perception import Perception
from rbpasta_jax.inference.saved_model import SavedModel
from rbpasta_jax.inference.scoring import ScoredPairs, Scorer
from tfds_hicodet.body import PARTS
from tfds_hicodet.boxes import area
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.records import Detections, Poses


class Predictor:
    """A trained model, with its detector and pose model. It needs no dataset.

    Args:
      folder: a finished run's workdir, or an exported model.
      top: the most interactions to give for one photograph.
      detector_size: the short side that the detector sees.
      detector: a DETR's name or folder, in place of the run's.
      pose: the same for ViTPose; "" for no poses.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        top: int = TOP,
        detector_size: int = DETECTOR_SIZE,
        detector: PathLike | None = None,
        pose: PathLike | None = None,
    ) -> None:
        if top < 1:
            raise InputError(f"top cannot be {top}. It must be positive.")
        keep_compiled()  # not in the run's own cache, which belongs to the machine that trained it
        self._model = model = SavedModel.load(folder)
        model.config.detector.size = detector_size
        for key, source in {"name": detector, "pose": pose}.items():
            if source is not None:
                model.config.detector[key] = str(source)
        self.vocabulary, self.batch_size, self._top = (
            model.vocabulary,
            cluster.rows_at_a_time(),
            top,
        )
        self._perception = Perception(model.config, model.vocabulary)
        self._extract = FeatureExtractor(model.encoder, model.config)
        self._score = Scorer(model.heads, model.gate, model.config)
        self._match = None
        if model.caption_vectors is not None:
            self._match = CaptionMatcher(model.caption_vectors, model.vocabulary, model.config)

    def __call__(
        self, image: PathLike | UInt8[np.ndarray, "height width 3"] | Photograph
    ) -> Prediction:
        if isinstance(image, str | os.PathLike):
            image = Photograph.read(image)
        elif not isinstance(image, Photograph):
            image = Photograph.from_array(np.asarray(image))
        return self.batch([image])[0]

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]:
        """On accelerators, `batch_size` photographs of one shape cost no more than one."""
        undetected = [photo.pixels for photo in photographs if photo.detections is None]
        found = iter(self._perception.detect(undetected) if undetected else ())
        scenes = [
            self._scene(photo, photo.detections or _scaled(next(found), _zoom(photo)))
            for photo in photographs
        ]
        if not any(len(scene.pairs) for scene in scenes):
            return [Prediction([], photo) for photo in photographs]
        pixels = [photo.resized for photo in photographs]
        scored = self._score(range(len(scenes)), scenes, self._extract(scenes, pixels))
        captions = self._match(scenes, pixels) if self._match else []
        return [
            Prediction(self._interactions(scene, _of_image(scored, number), captions), photo)
            for number, (scene, photo) in enumerate(zip(scenes, photographs, strict=True))
        ]

    def _scene(self, photo: Photograph, detections: Detections) -> Scene:
        # As a prepared dataset has them: cut to the image, and only those that are left.
        clipped = detections._replace(boxes=detections.boxes.clip(0, photo.size * 2))
        detections = Detections(*(field[area(clipped.boxes) > 0] for field in clipped))
        poses, zoom = photo.poses, _zoom(photo)
        if poses is None:
            boxes, keypoints = self._perception.pose(photo.pixels, _scaled(detections, 1 / zoom))
            poses = Poses(boxes * np.tile(zoom, 2), keypoints * np.append(zoom, 1))
        candidates = self._model.config.candidates
        return build_scene(photo.size, detections, poses, self.vocabulary, candidates)

    def _interactions(
        self, scene: Scene, scored: ScoredPairs, captions: Sequence[Matches]
    ) -> list[Interaction]:
        triplets = fusion.list_triplets(scored, self.vocabulary, captions)
        fused, names = triplets.fuse(self._model.fusion), self.vocabulary.class_names

        def box(corners: Float[np.ndarray, " 4"]) -> Box:
            x1, y1, x2, y2 = corners.astype(float).clip(0, np.tile(scene.size, 2)).round(2).tolist()
            return x1, y1, x2, y2

        def describe(row: int) -> Interaction:
            pair, index = triplets.pairs[row], fused.classes[row]
            person = scene.pairs[pair, 0]
            parts = zip(PARTS, scene.parts.boxes[person], scene.parts.placed[person], strict=True)
            states: dict[str, dict[str, float]] = {}
            probabilities = _rounded(expit(scored.logits.states[pair]))
            for (group, state), value in zip(
                self.vocabulary.part_states, probabilities, strict=True
            ):
                states.setdefault(group, {})[state] = value
            return Interaction(
                verb=names[index][0],
                object=names[index][1],
                score=float(fused.scores[row]),
                human_box=box(fused.human_boxes[row]),
                object_box=box(fused.object_boxes[row]),
                attention=_by_part(expit(scored.logits.attention[pair])),
                rule=_by_part(self._model.gate.table[index]),
                part_boxes={part: box(corners) for part, corners, placed in parts if placed},
                part_states=states,
            )

        return list(map(describe, np.argsort(-fused.scores, kind="stable")[: self._top]))


def _zoom(photo: Photograph) -> Float[np.ndarray, " 2"]:
    """From the pixels that the networks see to the photograph's own."""
    return np.divide(photo.size, photo.pixels.shape[1::-1])


def _scaled(detections: Detections, zoom: Float[np.ndarray, " 2"]) -> Detections:
    return detections._replace(boxes=detections.boxes * np.tile(zoom, 2))


def _of_image(scored: ScoredPairs, number: int) -> ScoredPairs:
    return jax.tree.map(lambda array: array[scored.candidates.images == number], scored)


def _rounded(values: Float[np.ndarray, " values"]) -> list[float]:
    return values.astype(float).round(4).tolist()


def _by_part(values: Float[np.ndarray, " parts"]) -> dict[str, float]:
    return dict(zip(PARTS, _rounded(values), strict=True))
