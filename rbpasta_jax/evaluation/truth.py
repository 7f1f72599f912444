"""A split's annotations as flat arrays."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jaxtyping import Bool, Float, Int

    from tfds_hicodet.records import Annotations, Record
    from tfds_hicodet.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    """A box that a label does not give is four NaNs: the object's, or both."""

    vocabulary: Vocabulary
    image_names: tuple[str, ...]
    images: Int[np.ndarray, " pairs"]
    classes: Int[np.ndarray, " pairs"]
    human_boxes: Float[np.ndarray, "pairs 4"]
    object_boxes: Float[np.ndarray, "pairs 4"]
    known_objects: Bool[np.ndarray, "images objects"]

    @classmethod
    def from_annotations(cls, annotations: Annotations) -> Self:
        pairs = annotations.pairs
        return cls(
            annotations.vocabulary,
            tuple(annotations.names),
            annotations.pair_images.astype(np.int64),
            pairs.classes,
            pairs.human_boxes,
            pairs.object_boxes,
            annotations.known_objects,
        )

    @classmethod
    def from_records(cls, records: Iterable[Record], vocabulary: Vocabulary) -> Self:
        """Reads the records once. Their order numbers the images and breaks tied scores."""
        names, known = [], []
        classes = [np.empty(0, np.int64)]
        human_boxes, object_boxes = [np.empty((0, 4))], [np.empty((0, 4))]
        for record in records:
            names.append(record.name)
            known.append(record.known_objects)
            classes.append(record.pairs.classes)
            human_boxes.append(record.pairs.human_boxes)
            object_boxes.append(record.pairs.object_boxes)
        known_objects = np.zeros((len(names), len(vocabulary.objects)), bool)
        known_objects[_owners(known), np.concatenate([classes[0], *known])] = True
        return cls(
            vocabulary,
            tuple(names),
            _owners(classes[1:]),
            np.concatenate(classes),
            np.concatenate(human_boxes),
            np.concatenate(object_boxes),
            known_objects,
        )

    def without(self, classes: Iterable[int]) -> Self:
        """The same images, with no pair of these classes."""
        kept = ~np.isin(self.classes, list(classes))
        fields = ("images", "classes", "human_boxes", "object_boxes")
        return dataclasses.replace(self, **{name: getattr(self, name)[kept] for name in fields})


def _owners(arrays: list[np.ndarray]) -> Int[np.ndarray, " items"]:
    """For each item of the concatenated arrays, the array that it came from."""
    return np.repeat(np.arange(len(arrays)), np.fromiter(map(len, arrays), np.int64))
