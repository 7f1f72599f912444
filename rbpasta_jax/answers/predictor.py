"""Photographs in, ranked interactions out."""

import copy
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from typing import IO, Any, overload

import numpy as np
from etils import epath
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from rbpasta_jax import cluster
from rbpasta_jax.answers.inquiry import Inquiry, inquire
from rbpasta_jax.answers.interactions import TOP, Interaction, Prediction
from rbpasta_jax.answers.listing import best_answers
from rbpasta_jax.data.scenes import MOST_SCORED, Scene
from rbpasta_jax.earlier.migrations import lacks_tokenizer
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.untrained import built_in_model
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.storage import saved_model
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON, Vocabulary

Picture = PathLike | bytes | IO[bytes] | Image.Image | NDArray[np.uint8] | Photograph
Boxes = Sequence[tuple[str, ArrayLike] | tuple[str, ArrayLike, float]]
Phrases = Sequence[str] | str
_INQUIRIES_KEPT = 8

log = logging.getLogger(__name__)


class Predictor:
    """A model, with its detector and pose model. It needs no dataset.

    Args:
      folder: a finished run's workdir, or an exported model. Without one, the built-in model.
      find: phrases, such as "a person riding a bike". By default, all that the model knows.
      rules: for the built-in model, a rule table whose rows replace the shipped ones.
      top: the most interactions to give for one photograph.
      threshold: the least score to give and draw. By default drawings use the model's own.
      detector_size: the short side that the detector sees, in place of the model's.
      detector: a DETR's name or folder, in place of the model's.
      open_detector: the same for OWL-ViT.
      caption_model: the same for SigLIP.
      pose: the same for ViTPose; "" for no poses.
      cache: a folder that keeps what was seen of each photograph. Without one, the latest few
        thousand are kept in memory.
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        find: Phrases = (),
        rules: PathLike | None = None,
        top: int = TOP,
        threshold: float | None = None,
        detector_size: int | None = None,
        detector: PathLike | None = None,
        open_detector: PathLike | None = None,
        caption_model: PathLike | None = None,
        pose: PathLike | None = None,
        cache: PathLike | None = None,
    ) -> None:
        _refuse_a_fork()
        if top < 1:
            raise InputError(f"top cannot be {top}. It must be positive.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold cannot be {threshold}. Give 0 to 1.")
        if folder is not None and rules:
            raise InputError("a trained model has its own rules. Train with rules.table=FILE.")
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
        self._cache = None if cache is None else epath.Path(cache).expanduser()
        self._rules, self._options, self._top, self._cut = rules, options, top, threshold
        self._taught: Pipeline | None = None
        if folder is not None:
            self._taught = Pipeline(saved_model.load(folder, options), self._cache)
            self._options = _shared_options(self._taught)
        self._loaded = self._taught
        self._inquiry = functools.lru_cache(_INQUIRIES_KEPT)(
            functools.partial(inquire, taught=self._taught, built_in=self._built_in)
        )
        self._default = self._inquiry(_as_tuple(find))
        self.model, self.vocabulary = self._default.parts[0][0].model, self._default.vocabulary
        self.threshold = self._default.threshold if threshold is None else threshold
        self.batch_size = cluster.rows_at_a_time()

    def _built_in(self, vocabulary: Vocabulary) -> Pipeline:
        model = built_in_model(vocabulary, self._rules, self._options)
        self._loaded = self._loaded.asking(model) if self._loaded else Pipeline(model, self._cache)
        return self._loaded

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        image: Picture,
        boxes: Boxes | None = None,
        keypoints: ArrayLike | None = None,
        *,
        find: Phrases | None = None,
    ) -> Prediction: ...

    @overload
    def __call__(
        self,
        image: Iterable[Picture],
        boxes: Sequence[Boxes | None] | None = None,
        keypoints: Sequence[ArrayLike | None] | None = None,
        *,
        find: Phrases | None = None,
    ) -> list[Prediction]: ...

    def __call__(
        self, image: Any, boxes: Any = None, keypoints: Any = None, *, find: Phrases | None = None
    ) -> Prediction | list[Prediction]:
        """The `Prediction` for one image, or a list of them for a list of images.

        Args:
          image: a path, an image file's bytes, an open binary file, a PIL image or an RGB array.
          boxes: in place of the detector's: (name, corners) or (name, corners, score) for each.
          keypoints: in place of the pose model's: 17 of (x, y, confidence) for each person's box.
          find: the phrases for this call. A photograph that was seen before is not looked at again.
        """
        _refuse_a_fork()
        if _is_one(image):
            return self([image], [boxes], [keypoints], find=find)[0]
        images = list(image)
        given = [[None] * len(images) if own is None else own for own in (boxes, keypoints)]
        if any(len(own) != len(images) for own in given):
            raise InputError(
                f"give one list of boxes, or keypoints, for each of the {len(images)} images."
            )
        inquiry = self._default if find is None else self._inquiry(_as_tuple(find))
        results: list[Prediction] = []
        objects = inquiry.vocabulary.objects
        for start in range(0, len(images), self.batch_size):
            some = (own[start : start + self.batch_size] for own in (images, *given))
            photographs = [
                Photograph.of(one)
                if b is None and k is None
                else copy.copy(Photograph.of(one)).with_boxes(b, k, objects)
                for one, b, k in zip(*some, strict=True)
            ]
            for prediction in self._answer(photographs, inquiry):
                prediction.photograph.forget_pixels()
                if prediction.photograph is not images[len(results)]:
                    # Given boxes are numbered for this call's phrases, and would mislead another.
                    prediction.photograph.detections = prediction.photograph.poses = None
                results.append(prediction if self._cut is None else prediction.above_threshold())
        return results

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]:
        """Uncut by the threshold. On accelerators, `batch_size` photographs cost as one."""
        _refuse_a_fork()
        return self._answer(photographs, self._default)

    def _answer(self, photographs: Sequence[Photograph], inquiry: Inquiry) -> list[Prediction]:
        found: list[list[Interaction]] = [[] for _ in photographs]
        is_own = self._cut is None and inquiry is not self._default
        threshold = inquiry.threshold if is_own else self.threshold
        for pipeline, asked in inquiry.parts:
            scenes = dict(enumerate(pipeline.scenes(photographs)))
            if triplets := pipeline.triplets(photographs, scenes):
                for image, answer in best_answers(triplets, asked, threshold, self._top):
                    found[image].append(answer)
        results = []
        for own, photograph, scene in zip(found, photographs, scenes.values(), strict=True):
            if scene.cut.any():
                left_out = "Left out %d people and %d objects: the best %d of each are scored."
                log.warning(left_out, *scene.cut, MOST_SCORED)
            own = sorted(own, key=lambda answer: -answer.score)[: self._top]
            reason = _reason(own, scene, inquiry, threshold)
            results.append(Prediction(own, photograph, threshold, reason))
        return results


def _reason(found: Sequence[Interaction], scene: Scene, inquiry: Inquiry, threshold: float) -> str:
    best = next((own for own in found if own.verb != NO_INTERACTION), None)
    if best and best.score >= threshold:
        return ""
    if found:
        nearest = f"; the best is {best.phrase} at {best.score:.2f}" if best else ""
        return f"low scores: none reaches {threshold:g}{nearest}"
    if not scene.people:
        return "no person was found"
    objects: set[str] = set()
    for pipeline, asked in inquiry.parts:
        names = pipeline.model.vocabulary.class_names
        objects.update(names[index][1] for index in asked)
    named = " or ".join(sorted(objects)) if len(objects) <= 4 else "object that the model knows"
    return f"a person was found, but no {named.replace(PERSON, 'other person')}"


def _shared_options(taught: Pipeline) -> dict[str, Any]:
    """The built-in model answers a taught one's other phrases, about the same people."""
    options = taught.model.settings.flat()
    shared = ("detector.", "candidates.", "model.dtype")
    # An earlier model's SigLIP does not fit the scorer, or cannot read a new phrase.
    is_ours = taught.model.scorer and not lacks_tokenizer(taught.model.settings)
    return {
        key: value
        for key, value in options.items()
        if key.startswith(shared) or (is_ours and key == "fusion.caption_model")
    }


def _as_tuple(find: Phrases) -> tuple[str, ...]:
    return (find,) if isinstance(find, str) else tuple(find)


def _is_one(image: Any) -> bool:
    if hasattr(image, "__array_interface__"):
        return isinstance(image, Image.Image) or np.ndim(image) != 4
    is_file = isinstance(image, str | bytes | bytearray | memoryview) or hasattr(image, "read")
    return is_file or not isinstance(image, Iterable)


@functools.cache
def _first_process() -> int:
    return os.getpid()


def _refuse_a_fork() -> None:
    if _first_process() != os.getpid():
        raise RuntimeError(
            "JAX cannot run in a process that was forked after it started. Make the Predictor only"
            " inside each worker, or use multiprocessing.get_context('spawn')."
        )
