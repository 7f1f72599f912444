"""Labels without boxes: a folder of photographs for each phrase."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import pathlib
from collections.abc import Collection, Iterator, Sequence
from typing import Self

from tfds_hicodet import files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.photograph import (
    NONE,
    Interaction,
    Photograph,
    class_in,
    is_photograph,
    split_in,
)
from tfds_hicodet.names import listed, normalise

_NOT_PHRASES = ("images", "annotations")  # of the other layouts
_DRAWING = ".interactions.jpg"  # as `rbpasta predict` names them
_TAIL_BYTES = 4096

_Classes = Collection[tuple[str, str]]


@dataclasses.dataclass
class _Folder:
    path: pathlib.Path
    split: str
    photographs: dict[str, str]  # each full path, by the path within
    others: list[str]
    errors: list[InputError]

    @classmethod
    def read(cls, path: pathlib.Path, split: str) -> Self:
        errors: list[InputError] = []
        every = dict(sorted(files.walk(path, errors.append)))
        own = {k: v for k, v in every.items() if is_photograph(k) and not k.endswith(_DRAWING)}
        return cls(path, split, own, [every[name] for name in every if name not in own], errors)


def read(
    source: pathlib.Path,
    labels: Sequence[pathlib.Path],
    labelled: Sequence[Photograph],
    images: pathlib.Path | None,
) -> tuple[list[Photograph], list[str]]:
    """A photograph for each file in a phrase's folder, and notes for the audit.

    `labelled` are those that any files of `labels` name, and `images` is their folder.
    """
    entries = [(path, split) for path, split in _entries(source) if path != images]
    every = [_Folder.read(path, split) for path, split in entries if path.is_dir()]
    every = [folder for folder in every if folder.photographs or folder.errors]
    classes = {(found.verb, found.object) for one in labelled for found in one.interactions}
    named = {one.file for one in labelled if one.file} | {*map(str, labels)}
    chosen = _beside_labels(every, classes, named) if labelled else every
    found = [one for folder in chosen for one in _photographs(folder, classes, len(chosen) == 1)]

    for path in (path for path, split in entries if found and split and path.name == "labels.csv"):
        raise InputError(f"{path} would not be read. Keep all the rows in {source / path.name}.")

    left = [path for folder in every for path in folder.photographs.values()]
    if found:
        left += [str(path) for path, _ in entries if is_photograph(path.name)]
        left += [path for folder in chosen for path in folder.others]
    notes = []
    if left := sorted({*left} - named - {one.file for one in found}):
        names = listed([os.path.relpath(path, source) for path in left])
        notes.append(f"these are no photographs, or have no label, and are left out: {names}.")
    if labelled and chosen:
        names = listed(sorted({folder.path.name for folder in chosen}))
        notes.append(
            f"these folders are read as phrases too: {names}. To read the file of labels alone, "
            "give that file."
        )
    return found, notes


def merge(
    labelled: Sequence[Photograph], in_folders: Sequence[Photograph]
) -> tuple[list[Photograph], list[str]]:
    """Makes one photograph of a file in a folder and its copies. Also gives notes for the audit."""
    by_file = {one.file: one for one in labelled if one.file}
    paths = [*by_file, *(one.path for one in in_folders)] if in_folders else []
    first_copy = _first_copies([*dict.fromkeys(paths)])
    found, copies = [*labelled], []
    for one in in_folders:
        same = by_file.get(one.path) or by_file.setdefault(first_copy[one.path], one)
        if same is one:
            found.append(one)
            continue
        if len({split_in([own.split or ""]) for own in (one, same)} - {None}) > 1:
            raise InputError(
                f"{one.path} is the same photograph as {same.file}, and one is for training and "
                "one for testing. Keep it in one split."
            )
        same.split = same.split or one.split
        same.interactions += one.interactions
        same.shows_none |= one.shows_none
        same.place += f" and {one.place}"
        copies += [one] * (same.file != one.file)
    note = f"{len(copies):,} files are copies of a photograph, which has the labels of them all."
    return found, [note] * bool(copies)


def _entries(folder: pathlib.Path, split: str = "") -> Iterator[tuple[pathlib.Path, str]]:
    """What the folder holds, with each split's folder replaced by what that holds."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise files.unreadable(folder, error) from None
    for path in paths:
        if not split and (own := split_in([path.name])) and path.is_dir():
            yield from _entries(path, own)
        elif not path.name.startswith(".") and path.name.lower() not in _NOT_PHRASES:
            yield path, split


def _beside_labels(folders: Sequence[_Folder], classes: _Classes, named: set[str]) -> list[_Folder]:
    """There a folder may just be where photographs are kept, as `day1` and `archive` are."""
    verbs = {verb.partition("_")[0] for verb, _ in classes}

    def is_plainly_a_phrase(name: str) -> bool:
        words = normalise(name).split("_")
        is_action = (len(words) > 1 or words[0].endswith("ing")) and _has_a_verb(name)
        return words == [NONE] or words[0] in verbs or is_action

    plain = [folder for folder in folders if is_plainly_a_phrase(folder.path.name)]
    unnamed = [one for one in folders if named.isdisjoint(one.photographs.values())]
    return plain and plain + [f for f in unnamed if f not in plain and _has_a_verb(f.path.name)]


def _has_a_verb(name: str) -> bool:
    import lemminflect  # its tables take a third of a second

    word = normalise(name).partition("_")[0]
    with contextlib.suppress(InputError):  # a negation or a list still starts with its verb
        verb, _ = class_in(name) or (word, "")
        word = verb.partition("_")[0]
    return word.endswith("ing") or "VERB" in lemminflect.getAllLemmas(word)


def _photographs(folder: _Folder, classes: _Classes, is_alone: bool) -> list[Photograph]:
    if folder.errors:
        raise folder.errors[0]
    try:
        names = class_in(folder.path.name, classes)
    except InputError as error:
        raise InputError(
            f"{folder.path}: {error} A folder's name is what its photographs show, or {NONE!r}."
        ) from None
    inner = {name: name.split("/")[:-1] for name in folder.photographs}
    is_parent = all(own and not split_in(own[:1]) for own in inner.values())
    if names and (is_alone or is_parent) and not classes and not _has_a_verb(folder.path.name):
        raise InputError(
            f"{folder.path} has photographs, but its name has no verb. Name a folder after each "
            "action, such as 'ride a bike', and give the folder that holds those; or give a file "
            "of labels. See docs/labels.md."
        )
    return [
        Photograph(
            path,
            path,
            split=folder.split or split_in(inner[name]),
            interactions=[Interaction(*names)] if names else [],
            shows_none=not names,
            file=path,
        )
        for name, path in folder.photographs.items()
    ]


def _first_copies(paths: Sequence[str]) -> dict[str, str]:
    """For each, the first with the same bytes. This runs at every start, so few are read whole."""
    groups = [[*paths]]
    for key in os.path.getsize, _tail, _digest:
        alike = collections.defaultdict(list)
        for number, group in enumerate(groups):
            for path in group:
                try:
                    alike[number, key(path)].append(path)
                except OSError as error:
                    raise files.unreadable(path, error) from None
        groups = [group for group in alike.values() if len(group) > 1]
    return {path: path for path in paths} | {path: own[0] for own in groups for path in own}


def _tail(path: str) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _TAIL_BYTES, 0))
        return hashlib.sha256(file.read()).digest()


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
