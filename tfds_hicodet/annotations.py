"""Reads any one annotation file. Light to import: no TFDS, and SciPy only for .mat files."""

import collections
import dataclasses
import pathlib

import numpy as np

from tfds_hicodet import files, hico, sources
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.formats import hake, instances, matlab, ppdm
from tfds_hicodet.labelling import finding
from tfds_hicodet.labelling.export import Export
from tfds_hicodet.records import Annotations
from tfds_hicodet.vocabulary import RARE_BELOW

NEARLY_ALL = 0.95  # 1.3% of HICO-DET's images have no pair


def read_annotations(
    path: PathLike, *, image_labels: PathLike | None = None, split: str = "test"
) -> Annotations:
    """Reads anno_bbox.mat, or fredzzhang, PPDM / QPIC or HAKE JSON, plain or gzipped; or
    labels.csv, a labelling tool's export or a folder for each phrase. A box not given is NaN.

    Args:
      path: the file; its content tells the format.
      image_labels: HICO-DET's anno.mat, for the official Known Object setting.
      split: which half of anno_bbox.mat or of an export to read, or "all" of an export. The other
        formats hold one split.
    """
    export = Export.find(pathlib.Path(path))
    annotations = export.annotations(split) if export else parse_annotations(path, split)
    if annotations.vocabulary.rare is None and (sibling := _training_file(path)):
        train = parse_annotations(sibling, "train")
        annotations, train = annotations.with_classes_of(train), train.with_classes_of(annotations)
        if train.vocabulary.class_names == annotations.vocabulary.class_names:
            vocabulary = dataclasses.replace(annotations.vocabulary, rare=rare_classes(train))
            annotations = dataclasses.replace(annotations, vocabulary=vocabulary)
    if image_labels is None:
        return annotations
    return with_image_labels(annotations, image_labels, split)


def files_read(path: PathLike) -> list[PathLike | None]:
    """All that `read_annotations` may open for `path`, which no output should replace."""
    vocabulary = pathlib.Path(path).parent / ppdm.VOCABULARY
    labels = finding.label_files(pathlib.Path(path)) or [pathlib.Path(path)]
    return [*labels, _training_file(path), vocabulary]


def _training_file(beside: PathLike) -> pathlib.Path | None:
    folder = pathlib.Path(beside).parent
    found = sources.annotation_file([folder], "train") if folder.is_dir() else None
    return found if found and found.suffix != ".mat" else None  # which has only HICO-DET's classes


def parse_annotations(path: PathLike, split: str) -> Annotations:
    """What the one file says, without a look at any other."""
    annotations = _parse(files.read_bytes(path), path, split)
    if not annotations.names:
        raise InputError(f"{path} lists no images. Add at least one.")
    if not annotations.vocabulary.classes:
        raise InputError(f"{path} has no interaction. Label at least one.")
    if len(set(annotations.names)) < len(annotations.names):
        name = collections.Counter(annotations.names).most_common(1)[0][0]
        raise InputError(f"{path} lists the image {name!r} twice. Merge the two entries.")
    vocabulary = annotations.vocabulary
    if vocabulary.rare is None and is_hico_det(annotations):
        vocabulary = dataclasses.replace(vocabulary, rare=hico.vocabulary().rare)
    return dataclasses.replace(annotations, vocabulary=vocabulary)


def _parse(data: bytes, path: PathLike, split: str) -> Annotations:
    if data.startswith(matlab.MAGIC):
        return matlab.read_pairs(data, path, split)
    if data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
        data = hake.json_in_tar(data, path)
    match content := files.parse_json(data, path):
        case {"filenames": _} | {"annotation": _} | {"correspondence": _}:
            return instances.read(content, path)
        case [{"hoi_annotation": _} | {"file_name": _}, *_]:
            return ppdm.read(content, path)
        case dict() if (
            isinstance(first := next(iter(content.values()), 0), dict) and "labels" in first
        ):
            return hake.read(content, path)
    raise InputError(
        f"{path} is in no known annotation format. Expected an object with the keys 'filenames' "
        "and 'annotation', a PPDM / QPIC list with 'file_name' and 'hoi_annotation', HAKE's "
        "instance-level file, anno_bbox.mat or a labelling tool's export; see docs/datasets.md."
    )


def has_hico_classes(annotations: Annotations) -> bool:
    return annotations.vocabulary.class_names == hico.vocabulary().class_names


def is_hico_det(annotations: Annotations) -> bool:
    return has_hico_classes(annotations) and annotations.names[0].startswith("HICO_")


def class_counts(annotations: Annotations) -> tuple[int, ...]:
    classes = len(annotations.vocabulary.classes)
    return tuple(np.bincount(annotations.pairs.classes, minlength=classes).tolist())


def rare_classes(train: Annotations) -> tuple[int, ...]:
    if train.vocabulary.rare is not None:
        return train.vocabulary.rare
    return tuple(index for index, count in enumerate(class_counts(train)) if count < RARE_BELOW)


def with_image_labels(annotations: Annotations, path: PathLike, split: str) -> Annotations:
    """Takes the known objects from anno.mat."""
    if not has_hico_classes(annotations):
        raise InputError(f"{path} labels HICO-DET's classes, and the annotations have others.")
    if "train2015" in annotations.names[0]:
        split = "train"
    listed, present = matlab.read_image_labels(files.read_bytes(path), path, split)
    index = {name: column for column, name in enumerate(listed)}
    for name in annotations.names:
        if name not in index:
            raise InputError(f"{path} has no {split} image {name!r}. Give the matching anno.mat.")
    columns = np.array([index[name] for name in annotations.names])
    omits_empty = not annotations.sizes.any() and len(columns) >= NEARLY_ALL * len(listed)
    if omits_empty and (np.diff(columns) > 0).all():
        # PPDM's files leave out the images without pairs, which the official protocol scores.
        annotations = dataclasses.replace(
            annotations,
            names=listed,
            sizes=np.zeros((len(listed), 2), np.int64),
            pair_images=columns[annotations.pair_images],
        )
        columns = np.arange(len(listed))
    images, classes = present.T.nonzero()
    known = np.zeros((len(listed), len(annotations.vocabulary.objects)), bool)
    known[images, np.array(annotations.vocabulary.classes)[classes, 1]] = True
    return dataclasses.replace(annotations, labelled_objects=known[columns])
