"""Finds the files that make up a dataset."""

import dataclasses
import os
import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import Self

from tfds_hicodet import downloads, files
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.formats import hake, ppdm
from tfds_hicodet.labelling.export import Export

SPLITS = ("train", "test")
OFFICIAL_FOLDER = "hico_20160224_det"
OFFICIAL_ARCHIVE = f"{OFFICIAL_FOLDER}.tar.gz"
DOWNLOAD_HAKE = "hake"
_HAKE_FILES = (
    "hico-det-instance-level.tar.gz",
    "hico-det-training-set-instance-level.json",
    "hico-det-training-set-instance-level.json.gz",
    "hico-det-instance-level/hico-det-training-set-instance-level.json",
)
_PPDM_FILES = {  # HICO-DET's, and the two spellings of HOI-A's
    "train": ("trainval_hico.json", "train_2019.json", "train_hoia.json"),
    "test": ("test_hico.json", "test_2019.json", "test_hoia.json"),
}


@dataclasses.dataclass(frozen=True)
class Extras:
    """The optional files. The first two map a split to its file, which both splits may share."""

    detections: dict[str, pathlib.Path] = dataclasses.field(default_factory=dict)
    keypoints: dict[str, pathlib.Path] = dataclasses.field(default_factory=dict)
    part_states: pathlib.Path | None = None

    @classmethod
    def given(
        cls, detections: PathLike | None, keypoints: PathLike | None, part_states: PathLike | None
    ) -> Self:
        states = None
        if part_states == DOWNLOAD_HAKE:
            states = downloads.fetch(hake.URL, hake.SHA256)
        elif part_states:
            states = existing(part_states)
            states = _first([states], _HAKE_FILES) or states
        return cls(_given(detections, "detections"), _given(keypoints, "keypoints"), states)

    @classmethod
    def beside(cls, *roots: pathlib.Path) -> Self:
        """The files in these folders that have the usual names."""
        detections, keypoints = _by_split(roots, "detections"), _by_split(roots, "keypoints")
        return cls(detections, keypoints, _first(roots, _HAKE_FILES))

    def __or__(self, preferred: Self) -> Self:
        return type(self)(
            self.detections | preferred.detections,
            self.keypoints | preferred.keypoints,
            preferred.part_states or self.part_states,
        )

    def paths(self) -> list[pathlib.Path]:
        states = [self.part_states] if self.part_states else []
        return [*self.detections.values(), *self.keypoints.values(), *states]


@dataclasses.dataclass(frozen=True)
class Source:
    annotations: dict[str, pathlib.Path]
    image_labels: pathlib.Path | None
    image_folder: pathlib.Path
    extras: Extras
    export: Export | None = None  # in place of the annotation files

    @classmethod
    def find(
        cls,
        folder: pathlib.Path,
        given: Extras,
        shown_as: PathLike,
        images: pathlib.Path | None = None,
        *,
        is_unpacked: bool = False,
    ) -> Self:
        """Looks in `folder`, or in a file of labels. What is `given` replaces what is there.

        So do `images`. Without them, an unpacked archive must hold its own photographs.
        """
        roots = [folder / name for name in ("", OFFICIAL_FOLDER, "annotations", "hake", "ppdm")]
        roots = [root for root in roots if root.is_dir()]
        within = images or (folder if is_unpacked else None)
        if not annotation_file(roots, "train") and (export := Export.find(folder, within)):
            export.require_images()
            extras = Extras.beside(export.folder) | given
            return cls(dict.fromkeys(SPLITS, folder), None, export.image_folder, extras, export)
        annotations = {}
        for split in SPLITS:
            if not (path := annotation_file(roots, split)):
                raise InputError(
                    f"{shown_as} has neither instances_{split}.json nor anno_bbox.mat, labels.csv "
                    "or a labelling tool's export, and no folder of photographs for each phrase. "
                    f"Give {OFFICIAL_ARCHIVE}, its folder, or one laid out as in docs/labels.md or "
                    "docs/datasets.md."
                )
            annotations[split] = path
        if not (image_folder := images or _first(roots, ["images"])):
            raise InputError(
                f"{shown_as} has no folder images/. Put the photographs there, or give --images."
            )
        extras = Extras.beside(*roots) | given
        return cls(annotations, _first(roots, ["anno.mat"]), image_folder, extras)

    def image_files(self) -> dict[str, str]:
        """Maps the path within images/ to the full path."""
        return {name: path for name, path in files.walk(self.image_folder) if os.path.isfile(path)}

    def paths(self) -> list[PathLike]:
        labels = [self.image_labels] if self.image_labels else []
        if self.export:
            return [*self.export.files, *self.extras.paths(), *self.export.image_files.values()]
        labels += self.annotations["train"].parent.glob(ppdm.VOCABULARY)
        images = sorted(self.image_files().values())
        return [*self.annotations.values(), *labels, *self.extras.paths(), *images]


def annotation_file(roots: Sequence[pathlib.Path], split: str) -> pathlib.Path | None:
    others = [name + suffix for name in _PPDM_FILES[split] for suffix in ("", ".gz")]
    return _by_split(roots, "instances").get(split) or _first(roots, ["anno_bbox.mat", *others])


def existing(path: PathLike) -> pathlib.Path:
    if not (local := pathlib.Path(path).expanduser()).exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return local.resolve()


def _first(roots: Sequence[pathlib.Path], names: Iterable[str]) -> pathlib.Path | None:
    return next((root / name for name in names for root in roots if (root / name).exists()), None)


def _by_split(roots: Sequence[pathlib.Path], kind: str) -> dict[str, pathlib.Path]:
    return {
        split: path
        for split in SPLITS
        for root in reversed(roots)
        if (path := files.split_file(root, kind, split))
    }


def _given(name: PathLike | None, kind: str) -> dict[str, pathlib.Path]:
    if not name:
        return {}
    if (path := existing(name)).is_dir():
        if not (found := _by_split([path], kind)):
            raise InputError(f"{name} has no {kind}_train.json or {kind}_test.json. Add them.")
        return found
    named = re.search(r"_(train|test)(2015)?\.json", path.name)
    return dict.fromkeys([named[1]] if named else SPLITS, path)
