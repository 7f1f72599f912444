"""Joins a source's annotations, part states, detections and poses into records."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tfds_hicodet import annotations as reading
from tfds_hicodet import boxes, hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results, hake
from tfds_hicodet.records import (
    NO_DETECTIONS,
    NO_POSES,
    Annotations,
    Detections,
    Record,
    pairs_without_states,
)
from tfds_hicodet.sources import SPLITS, Source
from tfds_hicodet.vocabulary import NO_OBJECT, PERSON, Vocabulary

_IMAGES_COMPARED = 2000  # with their detections, to tell the numbering


@dataclasses.dataclass(frozen=True)
class Assembly:
    vocabulary: Vocabulary
    records: dict[str, list[Record]]
    audit: dict[str, dict[str, Any]]  # for each split
    is_hico_det: bool


def assemble(source: Source, numbering: str | None = None) -> Assembly:
    splits = {split: _read_split(source, split) for split in SPLITS}
    train, test = splits.values()
    if not test.names and len(boxes.given(train.pairs.human_boxes)):
        raise InputError(
            f"{source.annotations['test']} has too few photographs to hold one out for testing. "
            "Label more."
        )
    splits = {"train": train.with_classes_of(test), "test": test.with_classes_of(train)}
    vocabulary = _shared_vocabulary(splits, source)
    numberings: dict[pathlib.Path, str | None] = {}

    def read_detections(path: pathlib.Path, records: list[Record]) -> tuple[Any, np.ndarray]:
        usual = next(filter(None, numberings.values()), "coco")  # the other split's
        names, labelled = [record.name for record in records], _labelled(records, vocabulary)
        table, images, numberings[path] = coco_results.read_beside_labels(
            path, names, vocabulary.objects, numbering, labelled, usual
        )
        return table, images

    detections = _read_results(source.extras.detections, splits, read_detections)
    poses = _read_results(
        source.extras.keypoints,
        splits,
        lambda path, records: coco_results.read_poses(path, [record.name for record in records]),
    )

    records, audit, coco = {}, {}, {*hico.coco_objects().values()}
    for split, annotations in splits.items():
        if not annotations.pairs.has_states.any():
            pairs = pairs_without_states(*annotations.pairs[:3], vocabulary)
            annotations = dataclasses.replace(annotations, pairs=pairs)
        count = len(annotations.names)
        found, skipped_detections = detections.get(split, ([NO_DETECTIONS] * count, 0))
        posed, skipped_poses = poses.get(split, ([NO_POSES] * count, 0))
        records[split] = [
            dataclasses.replace(record, detections=its_detections, poses=its_poses)
            for record, its_detections, its_poses in zip(
                annotations.records, found, posed, strict=True
            )
        ]
        pairs = annotations.pairs
        labelled = {vocabulary.objects[vocabulary.classes[i][1]] for i in np.unique(pairs.classes)}
        needed = (labelled | {PERSON} if labelled else set()) - {NO_OBJECT}
        detected = np.unique(np.concatenate([own.objects for own in (NO_DETECTIONS, *found)]))
        undetected = needed - {vocabulary.objects[index] for index in detected}
        rows = np.column_stack([annotations.pair_images, *pairs[:3]])
        distinct = np.unique(np.nan_to_num(rows), axis=0)
        with_person, with_both = (len(boxes.given(column)) for column in pairs[:2])
        boxes_file = source.extras.detections[split] if split in detections else None
        audit[split] = {
            "annotations_from": source.annotations[split].name,
            "detections_from": boxes_file and boxes_file.name,
            "detections_numbered": boxes_file and (numberings[boxes_file] or "by name"),
            "poses_from": source.extras.keypoints[split].name if split in poses else None,
            "known_objects_from": "anno.mat" if annotations.has_image_labels else "boxes",
            "images": count,
            "images_without_pairs": count - len(np.unique(annotations.pair_images)),
            "pairs": len(annotations.pair_images),
            "pairs_without_boxes": len(pairs.classes) - with_person,
            "pairs_with_only_the_person_boxed": with_person - with_both,
            "pairs_of_each_class": reading.class_counts(annotations),
            "pairs_repeated_exactly": len(pairs.classes) - len(distinct),
            "pairs_without_states": int((~annotations.pairs.has_states).sum()),
            "classes_with_pairs": len(np.unique(annotations.pairs.classes)),
            "detections_of_other_images_or_objects": skipped_detections,
            "objects_never_detected": sorted(undetected) if boxes_file else [],
            "objects_outside_coco": [] if boxes_file else sorted(needed - coco),
            "poses_of_other_images": skipped_poses,
            "notes": source.export.notes if source.export else [],
        }
    return Assembly(vocabulary, records, audit, reading.is_hico_det(splits["train"]))


def _read_split(source: Source, split: str) -> Annotations:
    path = source.annotations[split]
    export = source.export
    annotations = export.annotations(split) if export else reading.parse_annotations(path, split)
    if source.image_labels:
        annotations = reading.with_image_labels(annotations, source.image_labels, split)
    if split == "train" and not len(annotations.pair_images):
        raise InputError(f"{path} has no training pair. Label at least one.")
    if split == "train" and (states_path := source.extras.part_states):
        states = reading.parse_annotations(states_path, split)
        if states.vocabulary.class_names != annotations.vocabulary.class_names:
            raise InputError(f"{states_path} has other classes than {path}. Leave it out.")
        annotations = hake.join(annotations, states)
        if not annotations.pairs.has_states.any():
            raise InputError(
                f"{states_path} has part states for no pair of {path}. Give HAKE's "
                "hico-det-instance-level.tar.gz, or leave it out."
            )
    return annotations


def _shared_vocabulary(splits: dict[str, Annotations], source: Source) -> Vocabulary:
    train, test = splits["train"], splits["test"]
    keys = {"verbs": "verbs", "objects": "objects", "classes": "correspondence"}
    if train.pairs.has_states.any() and test.pairs.has_states.any():
        keys["part_states"] = "part_states"
    for field, key in keys.items():
        if getattr(train.vocabulary, field) != getattr(test.vocabulary, field):
            raise InputError(
                f"{source.annotations['train']} and {source.annotations['test']} differ in "
                f"{key!r}. Give both the same entries in the same order."
            )
    labelled = [s.vocabulary.part_states for s in (train, test) if s.pairs.has_states.any()]
    rare = test.vocabulary.rare  # the test file decides, as it does when predictions are scored
    return dataclasses.replace(
        train.vocabulary,
        part_states=labelled[0] if labelled else (),
        train_counts=reading.class_counts(train),
        rare=reading.rare_classes(train) if rare is None else rare,
    )


def _labelled(records: list[Record], vocabulary: Vocabulary) -> dict[int, Detections]:
    """The distinct labelled boxes of some images, spread over them all."""
    with_pairs = [index for index, record in enumerate(records) if len(record.pairs.classes)]
    found = {}
    for index in with_pairs[:: len(with_pairs) // _IMAGES_COMPARED + 1]:
        humans, things, classes = (column.tolist() for column in records[index].pairs[:3])
        rows = {(*box, vocabulary.person) for box in humans}
        rows |= {(*box, vocabulary.classes[i][1]) for box, i in zip(things, classes, strict=True)}
        if len(table := boxes.given(np.array(list(rows)))):
            found[index] = Detections(table[:, :4], table[:, 4].astype(int), np.ones(len(table)))
    return found


def _read_results(
    paths: dict[str, pathlib.Path],
    annotations: dict[str, Annotations],
    read: Callable[[pathlib.Path, list[Record]], tuple[Any, np.ndarray]],
) -> dict[str, tuple[list[Any], int]]:
    """For each split with results: a table for each image, and the count of rows left out."""
    results = {}
    for path in dict.fromkeys(paths[split] for split in SPLITS if split in paths):
        splits = [split for split in SPLITS if paths.get(split) == path]
        records = [record for split in splits for record in annotations[split].records]
        table, images = read(path, records)
        tables = coco_results.by_image(table, images, len(records))
        left_out = len(images) - sum(len(rows.boxes) for rows in tables)
        for split in splits:
            count = len(annotations[split].names)
            own, tables = tables[:count], tables[count:]
            if len(splits) == 1 or any(len(rows.boxes) for rows in own):
                results[split] = own, left_out
    return results
