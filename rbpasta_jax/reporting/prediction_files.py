"""The files of `rbpasta predict`, written a photograph at a time so that memory stays flat."""

import collections
import contextlib
import functools
import itertools
import os
import pathlib
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator

import orjson

from rbpasta_jax.evaluation.predictions import NAME_COLUMNS, NUMBER_COLUMNS
from rbpasta_jax.inference.interactions import Prediction
from rbpasta_jax.spreadsheets import text_cell
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import scratch_folder

FORMAT_VERSION = 1
CSV, JSON = "predictions.csv", "predictions.json"
DRAWING_SUFFIX = ".interactions.jpg"
_STEM_BYTES = 200  # file systems allow 255
_HEADER = ",".join(NAME_COLUMNS + NUMBER_COLUMNS).encode() + b"\n"


def check_folder(folder: pathlib.Path) -> None:
    """Refuses to replace lists that `prediction_writer` did not write, or that were edited."""
    ours, ending = False, b""
    if (folder / JSON).is_file():
        with (folder / JSON).open("rb") as file:
            ours = bool(re.match(rb'\{"format_version":\d+,"images":\[\n', file.read(64)))
            file.seek(max(file.seek(0, os.SEEK_END) - 64, 0))
            ending = file.read()
    foreign = JSON if (folder / JSON).exists() and not ours else None
    if (folder / CSV).exists() and not foreign:
        with (folder / CSV).open("rb") as file:
            stated = re.search(rb'\n\],"csv_crc32":(\d+)', ending)  # release 0.2.0 wrote none
            same = int(stated[1]) == _crc(file) if stated else file.read(len(_HEADER)) == _HEADER
        foreign = None if ours and same else CSV
    if foreign:
        raise InputError(
            f"{folder / foreign} is not as `rbpasta predict` wrote it, and would be lost. Move it, "
            "or name another --output."
        )


@contextlib.contextmanager
def prediction_writer(
    folder: pathlib.Path, inputs: Iterable[pathlib.Path], *, draw: bool
) -> Iterator[Callable[[str, Prediction], None]]:
    """Gives a function that takes each name and result. The two lists appear only when whole."""
    check_folder(folder)
    taken, commas = set(map(_identity, inputs)), itertools.chain([b""], itertools.repeat(b","))
    numbers: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))

    def save_drawing(name: str, prediction: Prediction) -> str:
        stem = pathlib.PurePath(name).stem.encode()[:_STEM_BYTES].decode(errors="ignore")
        suffixes = (f"-{n}" * (n > 1) + DRAWING_SUFFIX for n in numbers[_folded(stem)])
        paths = (folder / (stem + suffix) for suffix in suffixes)
        path = next(path for path in paths if _identity(path) not in taken)
        taken.add(_identity(path))
        prediction.draw().save(partial / path.name, "JPEG", quality=90, subsampling=0)
        (partial / path.name).replace(path)
        return path.name

    def write(name: str, prediction: Prediction) -> None:
        for found in prediction.interactions:
            numbers = (f"{found.score:.7g}", *found.human_box, *found.object_box)
            cells = [*map(text_cell, (name, found.verb, found.object)), *map(str, numbers)]
            table.write(",".join(cells).encode() + b"\n")
        entry = {
            "image": name,
            "size": prediction.photograph.size,
            "drawing": save_drawing(name, prediction) if draw else None,
            "interactions": prediction.interactions,
        }
        listing.write(next(commas) + b"\n" + orjson.dumps(entry))

    with scratch_folder(folder) as partial:
        with (partial / CSV).open("w+b") as table, (partial / JSON).open("wb") as listing:
            table.write(_HEADER)
            listing.write(b'{"format_version":%d,"images":[' % FORMAT_VERSION)
            yield write
            table.seek(0)
            listing.write(b'\n],"csv_crc32":%d}\n' % _crc(table))
        (folder / CSV).unlink(missing_ok=True)  # a kill here leaves no CSV of another call
        for name in (JSON, CSV):
            (partial / name).replace(folder / name)


def _crc(lines: Iterable[bytes]) -> int:
    return functools.reduce(lambda crc, line: zlib.crc32(line, crc), lines, 0)


def _identity(path: pathlib.Path) -> str:
    return _folded(os.path.realpath(path))


def _folded(name: str) -> str:
    """Some file systems tell neither case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()
