"""Makes two splits and a vocabulary of labelled photographs, the same from every tool."""

import collections
import dataclasses
import math
import os
import pathlib
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import finding, folders, splits
from tfds_hicodet.labelling.locating import Locator
from tfds_hicodet.labelling.photograph import NONE, Interaction, Photograph, split_in
from tfds_hicodet.phrases import spelt
from tfds_hicodet.records import Annotations, pairs_without_states
from tfds_hicodet.vocabulary import PERSON, RARE_BELOW, Vocabulary

ALL = "all"  # both splits as one
_NOT_GIVEN = (math.nan,) * 4


@dataclasses.dataclass(frozen=True)
class Export:
    files: list[pathlib.Path]  # of labels, which those in a phrase's folder are too
    folder: pathlib.Path  # which holds them
    image_folder: pathlib.Path
    photographs: dict[str, Photograph]  # by name, in order, each with its split
    is_held_out: bool  # whether we chose the test split
    notes: list[str]

    @classmethod
    def find(cls, path: pathlib.Path, images: pathlib.Path | None = None) -> Self | None:
        """Reads the labels that `path` is or holds, if any. `images` holds their photographs."""
        path = pathlib.Path(os.path.abspath(path))
        listed, notes, root = list[Photograph](), list[str](), path
        if label_files := finding.label_files(path):
            listed, notes = finding.read(label_files)
            locator = Locator(path, images)
            notes += locator.locate(listed, label_files[0])
            root = locator.root
        in_folders, on_folders = list[Photograph](), list[str]()
        if path.is_dir():
            in_folders, on_folders = folders.read(path, label_files, listed, images)
        if not label_files and not in_folders:
            return None
        if not label_files and images not in (None, path):
            raise InputError(
                f"{path} has no file of labels that could name the photographs in {images}. Give "
                "that file, or leave out --images."
            )
        listed, on_copies = folders.merge(listed, in_folders)
        if not any(photograph.interactions for photograph in listed):
            raise InputError(
                f"{path} has no interaction. Give a photograph a phrase, or join a person's box to "
                "an object's with a relation or a group and give it a verb; see docs/labels.md."
            )
        notes += on_folders + on_copies + _settle_phrases(listed)
        photographs = dict(sorted(zip(_names(listed), listed, strict=True)))
        for photograph in listed:
            photograph.split = split_in([photograph.split or "train"])
        if is_held_out := all(photograph.split != "test" for photograph in listed):
            notes += splits.hold_out(photographs)
        if unused := sum(photograph.unused_boxes for photograph in listed):
            notes.append(f"{unused:,} boxes are in no interaction, and are left out.")
        folder = path if path.is_dir() else path.parent
        notes = [_spelled(note) for note in notes]
        label_files += [pathlib.Path(one.path) for one in in_folders]
        return cls(label_files, folder, root, photographs, is_held_out, notes)

    @property
    def image_files(self) -> dict[str, str]:
        """Of the photographs that were found."""
        return {name: one.file for name, one in self.photographs.items() if one.file}

    def require_images(self) -> None:
        if missing := [one for one in self.photographs.values() if not one.file]:
            raise InputError(
                f"{missing[0].place}: there is no photograph {missing[0].path!r}. "
                f"{len(missing):,} of {len(self.photographs):,} are missing. Put them in "
                f"{self.image_folder}, in the folders that the labels name, or give their folder "
                "as --images, or to train as --config.data.images."
            )

    def annotations(self, split: str) -> Annotations:
        """Of "train", "test" or ALL. The vocabulary is that of all the labels."""
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        for photograph in self.photographs.values():
            for found in photograph.interactions:
                counts[found.verb, found.object] += photograph.split == "train"
        index = {names: position for position, names in enumerate(sorted(counts))}
        verbs = {verb: i for i, verb in enumerate(sorted({verb for verb, _ in index}))}
        objects = {o: i for i, o in enumerate(sorted({PERSON, *(thing for _, thing in index)}))}
        vocabulary = Vocabulary(
            tuple(verbs),
            tuple(objects),
            tuple((verbs[verb], objects[thing]) for verb, thing in index),
            rare=tuple(position for names, position in index.items() if counts[names] < RARE_BELOW),
        )
        chosen = {name: one for name, one in self.photographs.items() if split in (one.split, ALL)}
        rows = [found for one in chosen.values() for found in sorted(one.interactions)]
        pairs = pairs_without_states(
            np.array([found.human_box or _NOT_GIVEN for found in rows], float).reshape(-1, 4),
            np.array([found.object_box or _NOT_GIVEN for found in rows], float).reshape(-1, 4),
            np.array([index[found.verb, found.object] for found in rows], np.int64),
            vocabulary,
        )
        sizes = np.array([one.size for one in chosen.values()], np.int64).reshape(-1, 2)
        owners = np.repeat(np.arange(len(chosen)), [len(o.interactions) for o in chosen.values()])
        return Annotations(
            vocabulary,
            list(chosen),
            sizes,
            pairs,
            owners,
            open_classes=True,
            is_held_out=self.is_held_out,
        )


def _settle_phrases(photographs: Sequence[Photograph]) -> list[str]:
    """Keeps a label without boxes only where it says something new. Returns notes for the audit."""
    if all(found.human_box for one in photographs for found in one.interactions):
        notes = []
    elif len({frozenset(found[:2] for found in one.interactions) for one in photographs}) > 1:
        notes = [
            "a folder's photographs count as NOT showing the other phrases, unless they are in "
            "those folders too. The same holds for the rows of labels.csv."
        ]
    else:
        notes = [
            "all the photographs have the same labels, so nothing shows what the phrases are not. "
            f"Add some that show something else, with the folder or phrase {NONE!r}."
        ]
    for one in photographs:
        if one.shows_none and one.interactions:
            raise InputError(
                f"{one.place}: one photograph has both {NONE!r} and "
                f"{spelt(*one.interactions[0][:2])!r}. Remove the wrong label."
            )
        boxed = [found for found in one.interactions if found.human_box]
        bare = {found[:2] for found in one.interactions} - {found[:2] for found in boxed}
        one.interactions = boxed + [Interaction(*names) for names in sorted(bare)]
    return notes


def _names(photographs: Sequence[Photograph]) -> list[str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    paths: dict[tuple[str, ...], Photograph] = {}
    for one in photographs:
        path = _spelled(one.file or one.upload_name or f"{one.subset}/{one.path}")
        parts = tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))
        if (other := paths.setdefault(parts, one)) is not one:
            raise InputError(
                f"{other.place} and {one.place} both label {parts[-1]!r}. A photograph belongs to "
                "one entry and one split: merge them, or rename a file."
            )
    names, depth = [parts[-1] for parts in paths], 1
    while len(counts := collections.Counter(names)) < len(names):
        depth += 1
        names = [
            "/".join(p[-depth:]) if counts[n] > 1 else n for n, p in zip(names, paths, strict=True)
        ]
    return names


def _spelled(text: str) -> str:
    """With the bytes of a file's name that are not UTF-8 spelled out, for JSON and CSV."""
    return os.fsencode(text).decode(errors="backslashreplace")
