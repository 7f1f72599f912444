"""Recognises what releases up to 0.3.0 wrote, so that their output folders stay usable."""

import contextlib
import functools
import hashlib
import pathlib
import re
import zlib
from collections.abc import Iterator

import orjson

_FIRST_LINE = b'{"format_version":1,"images":[\n'
_CLOSING_SECONDS = 1  # between the last write to one list and that to the other


def earlier_outputs(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    """Those that are unedited, as far as can be told."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        yield from _of_photographs(folder)
    with contextlib.suppress(OSError):
        digests = (folder / ".video.sha256").read_bytes().split()
        for path in filter(pathlib.Path.is_file, [folder / "events.csv", *folder.glob("*.mp4")]):
            if sha256(path) in digests:
                yield path


def sha256(path: pathlib.Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 16):
            digest.update(block)
    return digest.hexdigest().encode()


def _of_photographs(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    """The JSON names the drawings, and from 0.3.0 on it ends with checksums of the other lists."""
    if not (listing := folder / "predictions.json").is_file():
        return
    written = listing.stat().st_mtime

    def is_older(path: pathlib.Path, slack: float = 0) -> bool:
        return path.is_file() and path.stat().st_mtime <= written + slack

    with listing.open("rb") as lines:
        if lines.readline(len(_FIRST_LINE)) != _FIRST_LINE:
            return
        for line in lines:
            if line.startswith(b"]"):
                break
            name = pathlib.PurePath(orjson.loads(line.rstrip(b",\n"))["drawing"] or "").name
            if name.endswith(".interactions.jpg") and is_older(folder / name):
                yield folder / name
        else:
            return
    yield listing
    checksums = re.findall(r'"([\w.]+)":(\d+)', line.decode())
    for name, checksum in checksums:
        if (folder / name).is_file() and _crc(folder / name) == int(checksum):
            yield folder / name
    if not checksums and is_older(folder / "predictions.csv", _CLOSING_SECONDS):
        yield folder / "predictions.csv"


def _crc(path: pathlib.Path) -> int:
    with path.open("rb") as lines:
        return functools.reduce(lambda crc, line: zlib.crc32(line, crc), lines, 0)
