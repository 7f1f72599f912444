"""Makes two splits and a vocabulary of labelled photographs, the same from every tool."""

import collections
import dataclasses
import hashlib
import os
import pathlib
import unicodedata
from collections.abc import Sequence
from typing import Self

import numpy as np

from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import finding
from tfds_hicodet.labelling.photograph import SPLIT_NAMES, Photograph
from tfds_hicodet.records import Annotations, pairs_without_states
from tfds_hicodet.vocabulary import PERSON, RARE_BELOW, Vocabulary

TEST_SHARE = 0.2
ALL = "all"  # both splits as one


@dataclasses.dataclass(frozen=True)
class Export:
    path: pathlib.Path  # as it was given
    files: list[pathlib.Path]
    folder: pathlib.Path  # which holds them
    image_folder: pathlib.Path
    photographs: dict[str, Photograph]  # by name, in order, each with its split
    image_files: dict[str, str]  # of those that were found
    is_held_out: bool  # whether we chose the test split
    notes: list[str]

    @classmethod
    def find(cls, path: pathlib.Path) -> Self | None:
        """Reads the labels that `path` is or holds, if any."""
        if not (label_files := finding.label_files(path)):
            return None
        folder = path if path.is_dir() else path.parent
        listed, notes = finding.read(label_files, folder)
        if not any(photograph.interactions for photograph in listed):
            raise InputError(
                f"{path} has no interaction. Join a person's box to an object's with a relation or "
                "a group, and give it a verb; see docs/labels.md."
            )
        finder = finding.Finder(folder.absolute())
        paths = [finder(photograph) for photograph in listed]
        photographs: dict[str, Photograph] = {}
        image_files: dict[str, str] = {}
        for name, parts, photograph, found in sorted(
            zip(*_names(listed, paths), listed, paths, strict=True), key=lambda row: row[0]
        ):
            if len(parts) > 1 and found != os.path.join(finder.root, parts[-1]):
                photograph.split = photograph.split or SPLIT_NAMES.get(parts[-2].lower())
            photographs[name] = photograph
            image_files |= {name: found} if found else {}
        if is_held_out := all(photograph.split != "test" for photograph in listed):
            notes += _hold_out(photographs)
        if unused := sum(photograph.unused_boxes for photograph in listed):
            notes.append(f"{unused:,} boxes are in no interaction, and are left out.")
        return cls(
            path, label_files, folder, finder.root, photographs, image_files, is_held_out, notes
        )

    def require_images(self) -> None:
        if missing := [
            one for name, one in self.photographs.items() if name not in self.image_files
        ]:
            raise InputError(
                f"{missing[0].place}: there is no photograph {missing[0].path!r}. "
                f"{len(missing):,} of {len(self.photographs):,} are missing. Put them in "
                f"{self.folder / 'images'}."
            )

    def annotations(self, split: str) -> Annotations:
        """Of "train", "test" or ALL. The vocabulary is that of all the labels."""
        splits = {name: one.split or "train" for name, one in self.photographs.items()}
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        for name, photograph in self.photographs.items():
            for found in photograph.interactions:
                counts[found.verb, found.object] += splits[name] == "train"
        index = {names: position for position, names in enumerate(sorted(counts))}
        verbs = {verb: i for i, verb in enumerate(sorted({verb for verb, _ in index}))}
        objects = {o: i for i, o in enumerate(sorted({PERSON, *(thing for _, thing in index)}))}
        vocabulary = Vocabulary(
            tuple(verbs),
            tuple(objects),
            tuple((verbs[verb], objects[thing]) for verb, thing in index),
            rare=tuple(position for names, position in index.items() if counts[names] < RARE_BELOW),
        )
        chosen = {
            name: one for name, one in self.photographs.items() if split in (splits[name], ALL)
        }
        rows = [found for one in chosen.values() for found in sorted(one.interactions)]
        pairs = pairs_without_states(
            np.array([found.human_box for found in rows], np.float64).reshape(-1, 4),
            np.array([found.object_box for found in rows], np.float64).reshape(-1, 4),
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


def _names(
    photographs: Sequence[Photograph], paths: Sequence[str | None]
) -> tuple[list[str], list[list[str]]]:
    """Each file's name, with as many of its folders as tell it from the others; and its parts."""
    parts: list[list[str]] = []
    first: dict[tuple[str, ...], int] = {}
    for row, (photograph, path) in enumerate(zip(photographs, paths, strict=True)):
        own = finding.parts_of(path or photograph.upload_name or photograph.path)
        if not own:
            raise InputError(f"{photograph.place} names no photograph. Give its file's name.")
        if (other := first.setdefault((*own,), row)) != row:
            raise InputError(
                f"{photographs[other].place} and {photograph.place} both label {own[-1]!r}. "
                "A photograph belongs to one entry and one split: merge them, or rename a file."
            )
        parts.append(own)
    names, depth = [own[-1] for own in parts], 1
    while len(counts := collections.Counter(names)) < len(names):
        depth += 1
        names = [
            "/".join(p[-depth:]) if counts[n] > 1 else n for n, p in zip(names, parts, strict=True)
        ]
    # Bytes that are not UTF-8 are spelled out, since a name has to go into JSON and CSV.
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names], parts


def _hold_out(photographs: dict[str, Photograph]) -> list[str]:
    """By the name alone, so that no photograph changes sides when others are added."""
    draws = {}
    for name, photograph in photographs.items():
        stem = unicodedata.normalize("NFC", pathlib.PurePosixPath(name).stem).casefold()
        draws[name] = int.from_bytes(hashlib.sha256(stem.encode()).digest()[:8]) / 2**64
        photograph.split = "test" if draws[name] < TEST_SHARE else "train"
    notes = [
        "the labels have no test split, so about a fifth of the photographs are held out by a hash "
        "of their file names. Adding photographs moves none."
    ]
    labelled = sorted(
        (name for name in draws if photographs[name].interactions), key=draws.__getitem__
    )
    for split, name in ("test", labelled[0]), ("train", labelled[-1]):
        if photographs[name].split != split and len(labelled) > 1:
            photographs[name].split = split
            notes.append(
                f"the hash left no interaction to {split} on, so {name} serves until it does."
            )
    return notes
