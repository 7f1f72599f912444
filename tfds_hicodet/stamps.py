"""Tells whether a prepared folder is whole, and was built from the source as it is now."""

import hashlib
import os
import pathlib
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from tfds_hicodet import files
from tfds_hicodet.dataset import STAMP

_READER_VERSION = 4  # raise it when the same files give other records


class Sources(NamedTuple):
    """Hashes that change when a file is written, added or removed."""

    written: str
    touched: str  # also when one is swapped for another of its size and time, or made read-only

    @classmethod
    def of(cls, paths: Iterable[files.PathLike]) -> "Sources":
        written, touched = hashlib.sha256(bytes(_READER_VERSION)), hashlib.sha256()
        for path in paths:
            stat = os.stat(path)
            written.update(repr((str(path), stat.st_size, stat.st_mtime_ns)).encode())
            touched.update(repr(stat.st_ctime_ns).encode())
        return cls(written.hexdigest(), touched.hexdigest())


def write(folder: pathlib.Path, sources: Sources) -> None:
    contents = {path.name: (_state(path), _checksum(path)) for path in folder.iterdir()}
    files.write_atomically(folder / STAMP, orjson.dumps(sources._asdict() | {"files": contents}))


def is_current(folder: pathlib.Path, sources: Sources, *, strict: bool = True) -> bool:
    """Shards are too large to read at each start, so only those whose time has changed are."""
    try:
        stamp = orjson.loads((folder / STAMP).read_bytes())
        return (
            stamp["written"] == sources.written
            and (stamp["touched"] == sources.touched or not strict)
            and all(
                (_state(folder / name) == state and ".array_record" in name)
                or _checksum(folder / name) == checksum
                for name, (state, checksum) in stamp["files"].items()
            )
        )
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False


def _state(path: pathlib.Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def _checksum(path: pathlib.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
