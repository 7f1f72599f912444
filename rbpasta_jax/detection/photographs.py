"""Lists the photographs that a command's files and folders stand for."""

import functools
import os
import pathlib
import re
import stat
import sys
from collections.abc import Callable, Iterable

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, unreadable, walk

SUFFIXES = frozenset(
    """.apng .avif .bmp .gif .heic .heif .hif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff
    .webp""".split()  # noqa: SIM905
)


def list_photographs(
    sources: Iterable[PathLike],
    skipped: list[InputError] | None = None,
    *,
    leave_out: tuple[str, ...] = (),
) -> dict[str, pathlib.Path]:
    """Each file once, in the order given, by its name; by its path where names are shared.

    A file is taken whatever it is called. A folder is searched with its subfolders, linked
    ones too, for image suffixes in any case, except for what is hidden or ends as one of
    `leave_out` does. Numbers sort by value.
    What cannot be reached is refused; or, given `skipped`, it is named and added to that list.
    """
    found: dict[str, pathlib.Path] = {}
    for source in sources:
        faults: list[InputError] = []
        path = pathlib.Path(source).expanduser()
        try:
            is_folder = stat.S_ISDIR(path.stat().st_mode)
            paths = _search(path, leave_out, faults.append) if is_folder else [path]
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{source} does not exist. Check the path.") from None
        except OSError as error:
            paths, faults = [], [unreadable(source, error)]
        if not (paths or faults):
            raise InputError(f"{source} holds no photographs ({' '.join(sorted(SUFFIXES))}).")
        for fault in faults:
            if skipped is None:
                raise fault
            print(f"Skipped: {fault}", file=sys.stderr)
            skipped.append(fault)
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


def _search(
    folder: pathlib.Path, leave_out: tuple[str, ...], on_error: Callable[[InputError], None]
) -> list[pathlib.Path]:
    found: dict[tuple[str, str], pathlib.Path] = {}
    real_path = functools.cache(os.path.realpath)
    for name in sorted((name for name, _ in walk(folder, on_error)), key=_natural):
        if (path := folder / name).suffix.lower() not in SUFFIXES or name.endswith(leave_out):
            continue
        try:
            if stat.S_ISREG(path.stat().st_mode):  # a pipe would be waited on for ever
                # A folder that is reached by two ways is listed once.
                found.setdefault((real_path(path.parent), path.name), path)
            else:
                on_error(InputError(f"{path} is not an ordinary file. Move it away."))
        except OSError as error:
            on_error(unreadable(path, error))
    return list(found.values())


def _natural(name: str) -> tuple[list[list[str | int]], str]:
    pieces = (re.split(r"(\d+)", part) for part in name.casefold().split("/"))
    return [[int(x) if i % 2 else x for i, x in enumerate(part)] for part in pieces], name
