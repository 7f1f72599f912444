"""The one way in which a file gets into the output folder of `rbpasta predict`.

A file is written as a draft and moved into place whole. It replaces only what an earlier call
wrote and nobody has changed since, which is checked at that moment.
"""

import collections
import contextlib
import itertools
import os
import pathlib
import sys
import unicodedata
from collections.abc import Iterable, Iterator

from rbpasta_jax.reporting import stops
from rbpasta_jax.reporting.earlier_outputs import earlier_outputs, sha256
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, scratch_folder

DRAWN = ".interactions"
_UNFINISHED = ".unfinished"
# For each output, a small file with the checksum of each version. Calls only append to it,
# so neither a kill nor a second call can make a stranger of one of our files.
_RECORDS = ".written"
_STEM_BYTES = 200  # file systems allow 255


class OutputFolder:
    """For one call. None of `inputs` is replaced, whoever wrote it."""

    def __init__(self, path: pathlib.Path, inputs: Iterable[PathLike | None] = ()) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder as --output.")
        self.path = path
        self._inputs = {_identity(own) for own in inputs if own} - {None}
        self._taken: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        self._waiting: list[str] = []
        if not (path / _RECORDS).exists():
            for name, digest in [(own.name, sha256(own)) for own in earlier_outputs(path)]:
                self._record(name, digest)

    def check(self, names: Iterable[str]) -> None:
        """Refuses before the work, where the results could not have their usual names."""
        for name in names:
            if objection := self._objection(name):
                raise InputError(
                    f"{objection}, and would be lost. Move it, or name another --output."
                )

    def new_name(self, stem: str, suffix: str) -> str:
        """One that no other file of this call has."""
        stem = stem.encode(errors="replace")[:_STEM_BYTES].decode(errors="ignore")
        numbers = self._numbers[_folded(stem + suffix)]
        names = (stem + f"-{number + 1}" * (number > 0) + suffix for number in numbers)
        name = next(name for name in names if _folded(name) not in self._taken)
        self._taken.add(_folded(name))
        return name

    @contextlib.contextmanager
    def drafts(self) -> Iterator[pathlib.Path]:
        """The folder in which to write. Within the block, a stop is an exception."""
        with stops.as_exceptions(), scratch_folder(self.path) as self._drafts:
            yield self._drafts

    def add_drawing(self, name: str, *, is_whole: bool = True) -> None:
        """Shows it at once, unless it is cut short or would replace part of an earlier result."""
        if not is_whole or os.path.lexists(self.path / name) or not self._move(name, name):
            self._waiting.append(name)

    def publish_drawings(self, *, complete: bool) -> dict[str, str]:
        """Those that have waited. Returns the name of each that could not keep its own."""
        given = {name: self._publish(name, complete) for name in self._waiting}
        return {name: own for name, own in given.items() if own != name}

    def publish_lists(self, names: Iterable[str], *, complete: bool) -> None:
        """Those of a stopped call go beside the last complete ones, and replace none of them."""
        given = {name: self._publish(name, complete) for name in names}
        if not complete:
            first = self.path / next(iter(given.values()))
            _tell(f"What was finished is in {first}.")
        elif moved := [own for name, own in given.items() if own != name]:
            # A script that went on would read another's file as these results.
            raise InputError(f"the new results are in {', '.join(moved)}; see above.")

    def _publish(self, name: str, complete: bool) -> str:
        stem, suffix = _split(name)
        self._taken.add(_folded(name))
        stem += "" if complete else _UNFINISHED
        target = name if complete else self.new_name(stem, suffix)
        while not self._move(name, target):
            _tell(f"{self._objection(target)}, so it is kept and the new file gets a number.")
            target = self.new_name(stem, suffix)
        return target

    def _move(self, name: str, target: str) -> bool:
        draft = self._drafts / name
        self._record(target, sha256(draft))  # first, so that a kill leaves no stranger
        if self._objection(target):
            return False
        draft.replace(self.path / target)
        outdated = _UNFINISHED.join(_split(target))
        is_there = os.path.lexists(self.path / outdated) and _folded(outdated) not in self._taken
        if is_there and not self._objection(outdated):
            (self.path / outdated).unlink(missing_ok=True)
        return True

    def _objection(self, name: str) -> str:
        """Why a new file may not have this name."""
        if not os.path.lexists(path := self.path / name):
            return ""
        if _identity(path) in self._inputs:
            return f"{path} is one of the inputs"
        with contextlib.suppress(OSError):
            is_plain = path.is_file() and not path.is_symlink()
            if is_plain and sha256(path) in self._record_of(name).read_bytes():
                return ""
        return f"{path} is not as `rbpasta predict` wrote it"

    def _record_of(self, name: str) -> pathlib.Path:
        return self.path / _RECORDS / f"{name}.sha256"

    def _record(self, name: str, digest: bytes) -> None:
        (self.path / _RECORDS).mkdir(exist_ok=True)
        with self._record_of(name).open("a+b") as record:
            record.seek(0)
            if digest not in record.read():
                record.write(digest + b"\n")


def _tell(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not cost the results
        print(message, file=sys.stderr)


def _split(name: str) -> tuple[str, str]:
    stem = name.rpartition(".")[0].removesuffix(DRAWN)
    return stem, name[len(stem) :]


def _identity(path: PathLike) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.stat(os.path.expanduser(path))
        return status.st_dev, status.st_ino
    return None


def _folded(name: str) -> str:
    """Some file systems tell neither case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()
