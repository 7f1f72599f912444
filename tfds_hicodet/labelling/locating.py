"""Finds each labelled photograph where its labels say that it is, and never a namesake."""

import collections
import filecmp
import functools
import itertools
import os
import pathlib
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tfds_hicodet import files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.photograph import Photograph, is_photograph, split_in
from tfds_hicodet.names import listed

LONGEST_PATH = 1024  # characters

_Row = tuple[Photograph, list[str]]  # with the parts of its path


class Locator:
    """With `images`, photographs are looked for in that folder alone."""

    def __init__(self, source: pathlib.Path, images: pathlib.Path | None = None) -> None:
        self._images = images
        top = images or (source if source.is_dir() else source.parent)
        places = [top / "images", top]
        if top.name == "annotations" and not images:
            places.insert(1, top.parent / "images")
        self._bases = [os.fspath(place) for place in places if place.is_dir()]
        self.root = images or pathlib.Path(self._bases[0])
        # The folder of a file that is given may be all of someone's downloads.
        self._is_searched = bool(images) or self.root != source.parent
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._split_folders = functools.cache(self._list_split_folders)

    def locate(self, photographs: Sequence[Photograph], labels: pathlib.Path) -> list[str]:
        """Sets the `file` of each that is found, and any split that its folder shows.

        `labels` is the file that names them. Returns notes for the audit.
        """
        subsets = {photograph.subset for photograph in photographs} - {""}
        in_subsets = any(self._entries(base, [name]) for base in self._bases for name in subsets)
        families: dict[str, list[_Row]] = collections.defaultdict(list)
        for photograph in photographs:
            path = _path(photograph, in_subsets, labels.parent)
            if photograph.upload_name:
                self._take(photograph, self._uploads(photograph, posixpath.basename(path)))
            else:
                start = re.match(r"/|\w+:|", path)
                families[start[0] if start else ""].append((photograph, path.strip("/").split("/")))
        return [note for start, rows in families.items() for note in self._follow(rows, start)]

    def _follow(self, rows: Sequence[_Row], start: str) -> list[str]:
        """Paths that begin with `start` have moved together, if at all, so all lose one prefix."""
        levels = zip(*(parts[:-1] for _, parts in rows), strict=False)
        shared = [own[0] for own in itertools.takewhile(lambda own: len({*own}) == 1, levels)]
        notes = []
        for cut, bases in self._roots(shared, is_absolute=start == "/"):
            for photograph, parts in rows:
                found = [f for base in bases for f in self._at(base, parts[cut:], photograph.split)]
                self._take(photograph, found)
            if first := next((one for one, _ in rows if one.file), None):
                notes += [
                    f"the photographs have moved since they were labelled: {first.path!r} is "
                    f"taken to be {self._within(first.file or '')}, and so on."
                ] * bool(cut)
                break
        if not start and all(len(parts) == 1 for _, parts in rows):
            notes += self._search([row for row in rows if not row[0].file])
        for photograph, parts in rows:
            photograph.split = photograph.split or split_in(parts[len(shared) : -1])
        return notes

    def _roots(self, shared: list[str], is_absolute: bool) -> list[tuple[int, list[str]]]:
        """How many folders to drop, and where the rest may start. The nearest to the text first."""
        roots = collections.defaultdict(list)
        for base in self._bases:
            cuts = range(len(shared) + 1)
            roots[next(cut for cut in cuts if self._entries(base, shared[cut:]))].append(base)
        if self._images and shared[:1] == [self._images.name]:
            roots[0].append(os.fspath(self._images.parent))
        is_allowed = pathlib.Path("/", *shared).is_relative_to(self._images or "/")
        return [(0, ["/"])] * (is_absolute and is_allowed) + sorted(roots.items())

    def _at(self, base: str, parts: list[str], split: str | None) -> list[str]:
        """The files at this path within `base`, or within a folder of `base` for a split."""
        folders = self._split_folders(base)
        own = [name for name in folders if name.lower() == split]
        fitting = [name for name in folders if not _contradicts([name], split)]
        for places in own, [""], fitting:
            found = [p for one in places for p in self._entries(os.path.join(base, one), parts)]
            if found := [*filter(os.path.isfile, found)]:
                return found
        return []

    def _list_split_folders(self, base: str) -> list[str]:
        return [
            name for names in self._listing(base).values() for name in names if split_in([name])
        ]

    def _entries(self, folder: str, parts: Sequence[str]) -> list[str]:
        """What is at the path; or else there in another case, or with a photograph's suffix."""
        if os.path.exists(path := os.path.join(folder, *parts)):
            return [path]
        found = [folder]
        for part in parts:
            found = [
                os.path.join(parent, name)
                for parent in found
                for name in self._listing(parent).get(_folded(part), ())
            ]
        return found

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
            self._listings[folder] = _by_name(names)
        return self._listings[folder]

    @functools.cached_property
    def _everything(self) -> list[str]:
        near = [os.path.join(base, name) for base in self._bases for name in os.listdir(base)]
        below = [path for _, path in files.walk(self.root)] if self._is_searched else []
        return sorted({*filter(os.path.isfile, near), *below})

    @functools.cached_property
    def _by_upload_name(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for path in self._everything:
            found[_as_uploaded(os.path.basename(path))].append(path)
        return found

    def _uploads(self, photograph: Photograph, stored_name: str) -> list[str]:
        """An upload has lost its folder, so it may be any file of its name."""
        names = stored_name, photograph.upload_name or ""
        found = (self._by_upload_name.get(_as_uploaded(name), []) for name in names)
        return self._of_its_split(photograph, next(filter(None, found), []))

    def _search(self, rows: Sequence[_Row]) -> list[str]:
        """For labels that give no folder at all."""
        index = _by_name(self._everything) if rows else {}
        for photograph, (name,) in rows:
            self._take(photograph, self._of_its_split(photograph, index.get(_folded(name), [])))
        if not (found := [self._within(one.file) for one, _ in rows if one.file]):
            return []
        return [f"the labels give no folders, and these were found by name alone: {listed(found)}."]

    def _of_its_split(self, photograph: Photograph, paths: Iterable[str]) -> list[str]:
        return [p for p in paths if not _contradicts(self._folders_of(p), photograph.split)]

    def _take(self, photograph: Photograph, found: Sequence[str]) -> None:
        if not found:
            return
        if other := first_that_differs(found):
            raise InputError(
                f"{photograph.place}: {photograph.upload_name or photograph.path!r} may be "
                f"{found[0]} or {other}. Give the right one's folder as --images, or rename one."
            )
        photograph.file = found[0]
        photograph.split = photograph.split or split_in(self._folders_of(found[0]))

    def _within(self, path: str) -> str:
        """The path as it goes on from the nearest of our folders; or only its name."""
        base = next((base for base in self._bases if path.startswith(base + os.sep)), None)
        return path.removeprefix(base + os.sep) if base else os.path.basename(path)

    def _folders_of(self, path: str) -> list[str]:
        return self._within(path).split(os.sep)[:-1]


def first_that_differs(paths: Sequence[str]) -> str | None:
    """From the first, in its bytes."""
    return next((path for path in paths[1:] if not filecmp.cmp(paths[0], path, False)), None)


def _path(photograph: Photograph, in_subsets: bool, folder: pathlib.Path) -> str:
    path = photograph.path.strip().replace("\\", "/")
    if not path.strip("./") or "\0" in path or len(path) > LONGEST_PATH:
        raise InputError(
            f"{photograph.place}: {path[:40]!r} is not the path of a photograph. Give its file's "
            f"name, in at most {LONGEST_PATH:,} characters."
        )
    path = posixpath.normpath(posixpath.join(photograph.subset * in_subsets, path))
    return os.path.normpath(folder / path) if path.startswith("../") else path


def _contradicts(folders: Sequence[str], split: str | None) -> bool:
    return len({split_in(folders), split_in([split or ""])} - {None}) > 1


def _by_name(paths: Iterable[str]) -> dict[str, list[str]]:
    """A photograph also goes by its name without the suffix, as CVAT calls a video's frames."""
    found = collections.defaultdict(list)
    for path in paths:
        found[name := _folded(os.path.basename(path))].append(path)
        if is_photograph(name) and not is_photograph(stem := os.path.splitext(name)[0]):
            found[stem].append(path)
    return found


def _folded(name: str) -> str:
    """Windows and macOS tell neither case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(name: str) -> str:
    """As Label Studio's Django stores it."""
    return re.sub(r"[^-\w.]", "", _folded(name).strip().replace(" ", "_"))
