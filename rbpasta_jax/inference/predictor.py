"""Photographs in, ranked interactions out."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import keep_compiled
from rbpasta_jax.data.scenes import MOST_SCORED, Scene
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference import saved_model
from rbpasta_jax.inference.interactions import TOP, Box, Interaction, Prediction
from rbpasta_jax.inference.knowledge import built_in_model
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.inference.pipeline import Pipeline
from rbpasta_jax.inference.triplets import Triplets
from rbpasta_jax.lookup import ClassLookup
from rbpasta_jax.prior.phrases import read_phrase
from tfds_hicodet import hico
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON

log = logging.getLogger(__name__)


class Predictor:
    """A model, with its detector and pose model. It needs no dataset.

    Args:
      folder: a finished run's workdir, or an exported model. Without one, the built-in model.
      find: the interactions to look for, as "verb object". By default, all that the model knows.
      rules: for the built-in model, a rule table whose rows replace the shipped ones.
      top: the most interactions to give for one photograph.
      threshold: the least score to give and draw. By default drawings use the model's own.
      detector_size: the short side that the detector sees, in place of the model's.
      detector: a DETR's name or folder, in place of the model's.
      open_detector: the same for OWL-ViT.
      caption_model: the same for SigLIP.
      pose: the same for ViTPose; "" for no poses.
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        find: Sequence[str] | str = (),
        rules: PathLike | None = None,
        top: int = TOP,
        threshold: float | None = None,
        detector_size: int | None = None,
        detector: PathLike | None = None,
        open_detector: PathLike | None = None,
        caption_model: PathLike | None = None,
        pose: PathLike | None = None,
    ) -> None:
        if top < 1:
            raise InputError(f"top cannot be {top}. It must be positive.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold cannot be {threshold}. Give 0 to 1.")
        if folder is not None and rules:
            raise InputError("a trained model has its own rules. Train with rules.table=FILE.")
        keep_compiled()  # not in the run's own cache, which belongs to the machine that trained it
        networks = {
            "detector": detector,
            "open_detector": open_detector,
            "captions": caption_model,
            "pose": pose,
        }
        options: dict[str, Any] = {
            saved_model.COPIES[k]: str(v) for k, v in networks.items() if v is not None
        }
        options |= {} if detector_size is None else {"detector.size": detector_size}
        find = [find] if isinstance(find, str) else find
        model = (
            built_in_model(find, rules, options)
            if folder is None
            else saved_model.load(folder, options)
        )
        self.model, self.vocabulary, self._pipeline = model, model.vocabulary, Pipeline(model)
        lookup = ClassLookup(model.vocabulary)
        self._wanted = [lookup(*read_phrase(own)) for own in find] or range(
            len(model.vocabulary.classes)
        )
        self._has_run = False
        self.threshold = model.threshold if threshold is None else threshold
        self.batch_size = cluster.rows_at_a_time()
        self._top = top
        self._cuts = threshold is not None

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
        return [own.above_threshold() for own in results] if self._cuts else results

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]:
        """Uncut by the threshold. On accelerators, `batch_size` photographs cost as one."""
        if not self._has_run:
            self._has_run = True
            self._pipeline.load_ahead()
        scenes = dict(enumerate(self._pipeline.scenes(photographs)))
        for people, objects in (scene.cut for scene in scenes.values() if scene.cut.any()):
            message = (
                "Left out %d people and %d objects: a photograph's best %d of each are scored."
            )
            log.warning(message, people, objects, MOST_SCORED)
        found: list[list[Interaction]] = [[] for _ in photographs]
        if triplets := self._pipeline.triplets(photographs, scenes):
            fused = self.model.predictions(triplets.scores())
            wanted = np.isin(fused.classes, self._wanted)
            for image in triplets.scenes:
                rows = np.flatnonzero((fused.images == image) & wanted)
                best = rows[np.argsort(-fused.scores[rows], kind="stable")[: self._top]]
                found[image] = [_describe(triplets, fused, row) for row in best]
        return [
            Prediction(own, photograph, self.threshold, self._reason(own, scene))
            for own, photograph, scene in zip(found, photographs, scenes.values(), strict=True)
        ]

    def _reason(self, found: Sequence[Interaction], scene: Scene) -> str:
        best = next((own for own in found if own.verb != NO_INTERACTION), None)
        if best and best.score >= self.threshold:
            return ""
        if found:
            nearest = f"; the best is {best.verb} {best.object} at {best.score:.2f}" if best else ""
            return f"low scores: none reaches {self.threshold:g}{nearest}"
        if not scene.people:
            return "no person was found"
        objects = sorted(
            {self.vocabulary.objects[self.vocabulary.classes[i][1]] for i in self._wanted}
        )
        named = " or ".join(objects) if len(objects) <= 4 else "object that the model knows"
        return f"a person was found, but no {named.replace(PERSON, 'other person')}"


def _describe(triplets: Triplets, fused: Predictions, row: int) -> Interaction:
    pair, index, vocabulary = triplets.pairs[row], fused.classes[row], triplets.model.vocabulary
    size, parts = triplets.scenes[fused.images[row]].size, triplets.candidates.parts

    def box(corners: Float[np.ndarray, " 4"]) -> Box:
        x1, y1, x2, y2 = corners.astype(float).clip(0, np.tile(size, 2)).round(2).tolist()
        return x1, y1, x2, y2

    states: dict[str, dict[str, float]] = {}
    names, source = vocabulary.part_states, cast(Any, triplets.logits)
    if triplets.layout and not (names and source):
        names, source = hico.vocabulary().part_states, triplets.layout
    for (group, state), value in zip(
        names, _rounded(expit(source.states[pair])) if source else (), strict=True
    ):
        states.setdefault(group, {})[state] = value
    verb, thing = vocabulary.classes[index]
    return Interaction(
        verb=vocabulary.verbs[verb],
        object=vocabulary.objects[thing],
        score=float(fused.scores[row]),
        human_box=box(fused.human_boxes[row]),
        object_box=box(fused.object_boxes[row]),
        phrase=f"{vocabulary.verbs[verb]} {vocabulary.objects[thing]}",
        person=int(triplets.candidates.members[pair, 0]),
        attention=_by_part(triplets.attention[pair]),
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
