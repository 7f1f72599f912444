"""The one record type that every annotation format is read into.

Boxes are continuous pixel corners (x1, y1, x2, y2) in the frame of `Record.size`.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from tfds_hicodet.body import KEYPOINTS, PARTS
from tfds_hicodet.vocabulary import Vocabulary

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Pairs(NamedTuple):
    """An image's annotated interactions: one row for each pair and class, never merged.

    A box that the labels do not give is NaN. Without the person's, someone in the image does it.
    """

    human_boxes: Float[np.ndarray, "rows 4"]
    object_boxes: Float[np.ndarray, "rows 4"]
    classes: Int[np.ndarray, " rows"]
    has_states: Bool[np.ndarray, " rows"]  # whether the next two are labelled
    states: Bool[np.ndarray, "rows states"]  # with each idle group's no_interaction set
    active_parts: Bool[np.ndarray, "rows parts"]


class Detections(NamedTuple):
    boxes: Float[np.ndarray, "detections 4"]
    objects: Int[np.ndarray, " detections"]
    scores: Float[np.ndarray, " detections"]

    def take(self, rows: np.ndarray | np.bool_) -> Detections:
        return Detections(*(column[rows] for column in self))

    def clipped(self, size: tuple[int, int]) -> Detections:
        """Cut to the image, and only those of which something is left."""
        boxes = self.boxes.clip(0, size * 2)
        return self._replace(boxes=boxes).take((boxes[:, 2:] > boxes[:, :2]).all(1))


class Poses(NamedTuple):
    boxes: Float[np.ndarray, "poses 4"]
    keypoints: Float[np.ndarray, "poses 17 3"]  # x, y and a confidence from 0 to 1


@dataclasses.dataclass(frozen=True)
class Record:
    name: str  # the image's file name
    size: tuple[int, int]  # width, height
    pairs: Pairs
    known_objects: Int[np.ndarray, " known"]  # the objects that count for the Known Object setting
    detections: Detections
    poses: Poses


NO_DETECTIONS = Detections(np.zeros((0, 4)), np.zeros(0, np.int64), np.zeros(0))
NO_POSES = Poses(np.zeros((0, 4)), np.zeros((0, KEYPOINTS, 3)))


Table = TypeVar("Table", Pairs, Detections, Poses)


def rows_by_image(table: Table, images: Int[np.ndarray, " rows"], count: int) -> list[Table]:
    """Cuts a table whose rows are sorted by image into one table of views for each image."""
    starts = np.searchsorted(images, np.arange(count + 1)).tolist()
    return [
        type(table)(*[column[start:end] for column in table])
        for start, end in itertools.pairwise(starts)
    ]


def pairs_without_states(
    human_boxes: Float[np.ndarray, "rows 4"],
    object_boxes: Float[np.ndarray, "rows 4"],
    classes: Int[np.ndarray, " rows"],
    vocabulary: Vocabulary,
) -> Pairs:
    rows = len(classes)
    return Pairs(
        human_boxes,
        object_boxes,
        classes,
        has_states=np.zeros(rows, bool),
        states=np.zeros((rows, len(vocabulary.part_states)), bool),
        active_parts=np.zeros((rows, len(PARTS)), bool),
    )


@dataclasses.dataclass(frozen=True)
class Annotations:
    """One split's labels, as flat arrays in the file's order and as `records`."""

    vocabulary: Vocabulary
    names: list[str]
    sizes: Int[np.ndarray, "images 2"]  # zeros where the file gives none
    pairs: Pairs  # of all images
    pair_images: Int[np.ndarray, " rows"]  # ascending indices into `names`
    labelled_objects: Bool[np.ndarray, "images objects"] | None = None  # from anno.mat
    open_classes: bool = False  # whether the classes are merely those that occur in the labels
    is_held_out: bool = False  # whether the labels state no test split, so that a hash chose it

    @property
    def has_image_labels(self) -> bool:
        """Whether the known objects are the official ones, or approximated from the boxes."""
        return self.labelled_objects is not None

    def with_classes_of(self, other: Annotations) -> Annotations:
        """Open classes, joined with those of another split."""
        if not (self.open_classes and other.open_classes):
            return self
        ours, theirs = self.vocabulary, other.vocabulary
        if (ours.verbs, ours.objects) != (theirs.verbs, theirs.objects):
            return self
        joined = sorted({*ours.classes, *theirs.classes})
        index = {names: position for position, names in enumerate(joined)}
        classes = np.array([index[names] for names in ours.classes], np.int64)[self.pairs.classes]
        return dataclasses.replace(
            self,
            vocabulary=dataclasses.replace(ours, classes=tuple(joined)),
            pairs=self.pairs._replace(classes=classes),
        )

    @functools.cached_property
    def known_objects(self) -> Bool[np.ndarray, "images objects"]:
        if self.labelled_objects is not None:
            return self.labelled_objects
        known = np.zeros((len(self.names), len(self.vocabulary.objects)), bool)
        known[self.pair_images, np.array(self.vocabulary.classes)[self.pairs.classes, 1]] = True
        return known

    @functools.cached_property
    def records(self) -> list[Record]:
        pairs = rows_by_image(self.pairs, self.pair_images, len(self.names))
        return [
            Record(name, (width, height), its_pairs, known.nonzero()[0], NO_DETECTIONS, NO_POSES)
            for name, (width, height), its_pairs, known in zip(
                self.names, self.sizes.tolist(), pairs, self.known_objects, strict=True
            )
        ]
