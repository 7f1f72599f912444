"""Lists the photographs that a command's files and folders stand for."""

import os
import pathlib
import re
from collections.abc import Iterable

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, walk

SUFFIXES = frozenset(
    """.apng .avif .bmp .gif .heic .heif .hif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff
    .webp""".split()  # noqa: SIM905
)


def list_photographs(sources: Iterable[PathLike]) -> dict[str, pathlib.Path]:
    """Each file once, in the order given, by its name; by its path where names are shared.

    A file is taken whatever it is called. A folder is searched with its subfolders, linked
    ones too, for image suffixes in any case, leaving out what is hidden. Numbers sort by value.
    """
    found: dict[str, pathlib.Path] = {}
    for source in sources:
        path = pathlib.Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        paths = _search(path) if path.is_dir() else [path]
        if not paths:
            raise InputError(f"{source} holds no photographs ({' '.join(sorted(SUFFIXES))}).")
        for path in paths:
            found.setdefault(os.path.abspath(path), path)
    distinct = len({path.name for path in found.values()}) == len(found)
    # Bytes that are not UTF-8 are spelled out, since a name has to go into JSON and CSV.
    return {
        os.fsencode(path.name if distinct else path.as_posix()).decode(
            errors="backslashreplace"
        ): path
        for path in found.values()
    }


def _search(folder: pathlib.Path) -> list[pathlib.Path]:
    found: dict[tuple[str, str], pathlib.Path] = {}
    for name in sorted((name for name, _ in walk(folder)), key=_natural):
        if (path := folder / name).suffix.lower() in SUFFIXES:
            # A folder that is reached by two ways is listed once.
            found.setdefault((os.path.realpath(path.parent), path.name), path)
    return list(found.values())


def _natural(name: str) -> tuple[list[list[str | int]], str]:
    pieces = (re.split(r"(\d+)", part) for part in name.casefold().split("/"))
    return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in pieces], name
