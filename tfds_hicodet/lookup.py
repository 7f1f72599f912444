"""Finds images and classes by the names that users' files give them."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from tfds_hicodet.errors import InputError
from tfds_hicodet.names import hint, normalise
from tfds_hicodet.vocabulary import Vocabulary


class ImageLookup:
    """Where it is unambiguous, a name may differ in case or have a folder in front."""

    def __init__(self, names: Sequence[str], description: str = "in the annotations") -> None:
        self._exact = {name: index for index, name in enumerate(names)}
        self._description = description

    @functools.cached_property
    def _loose(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for name, index in self._exact.items():
            indices.setdefault(_folded(name), []).append(index)
        return indices

    def __call__(self, name: str) -> int:
        if name in self._exact:
            return self._exact[name]
        parts = re.split(r"[/\\]", name)
        for spelling in (name, *("/".join(parts[start:]) for start in range(len(parts)))):
            if len(found := self._loose.get(_folded(spelling), [])) == 1:
                return found[0]
        raise InputError(
            f"the image {name[:200]!r} is not {self._description}. Check the name and the split."
        )


class ClassLookup:
    """With `open_classes`, any other known verb on a known object is one past the last class."""

    def __init__(self, vocabulary: Vocabulary, open_classes: bool = False) -> None:
        self._ids = {names: index for index, names in enumerate(vocabulary.class_names)}
        self._open = vocabulary if open_classes else Vocabulary((), (), ())

    def __call__(self, verb: str, thing: str) -> int:
        names = normalise(verb), normalise(thing)
        if names in self._ids or (names[0] in self._open.verbs and names[1] in self._open.objects):
            return self._ids.get(names, len(self._ids))
        raise InputError(unknown_class(names, list(self._ids)))


def unknown_class(names: tuple[str, str], known: Sequence[tuple[str, str]]) -> str:
    name = " ".join(names)[:200]
    return f"unknown class {name!r}{hint(name, map(' '.join, known))}. Correct or remove it."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS stores accents apart
