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

from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.evaluation.predictions import NAME_COLUMNS, NUMBER_COLUMNS
from rbpasta_jax.inference.interactions import Prediction
from rbpasta_jax.reporting import label_studio as studio
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import scratch_folder
from tfds_hicodet.spreadsheets import text_cell
from tfds_hicodet.vocabulary import Vocabulary

FORMAT_VERSION = 1
CSV, JSON = "predictions.csv", "predictions.json"
TASKS, CONFIG = studio.TASKS, studio.CONFIG
DRAWING_SUFFIX = ".interactions.jpg"
_STEM_BYTES = 200  # file systems allow 255
_HEADER = ",".join(NAME_COLUMNS + NUMBER_COLUMNS).encode() + b"\n"


def check_folder(folder: pathlib.Path, *, label_studio: bool = False) -> None:
    """Refuses to replace files that `prediction_writer` did not write, or that were edited."""
    stated = _checksums(folder)
    for name in (JSON, CSV, *(TASKS, CONFIG) * label_studio):
        if not (path := folder / name).exists():
            continue
        # The JSON vouches for the others. Release 0.2.0's has no checksums, and only a CSV.
        if stated is None or (
            name != JSON and (stated or name != CSV) and stated.get(name) != _crc(path)
        ):
            raise InputError(
                f"{path} is not as `rbpasta predict` wrote it, and would be lost. Move it, or name "
                "another --output."
            )


def _checksums(folder: pathlib.Path) -> dict[str, int] | None:
    """From the last line of the folder's JSON. None if that is not ours."""
    if not (folder / JSON).is_file():
        return None
    with (folder / JSON).open("rb") as file:
        if not re.match(rb'\{"format_version":\d+,"images":\[\n', file.read(64)):
            return None
        file.seek(max(file.seek(0, os.SEEK_END) - 256, 0))
        ending = file.read().decode(errors="replace").rpartition("\n]")[2]
    return {name: int(crc) for name, crc in re.findall(r'"([\w.]+)":(\d+)', ending)}


@contextlib.contextmanager
def prediction_writer(
    folder: pathlib.Path,
    inputs: Iterable[pathlib.Path],
    *,
    draw: bool,
    label_studio: bool = False,
    vocabulary: Vocabulary | None = None,
) -> Iterator[Callable[[str, Prediction], None]]:
    """Gives a function that takes each name and result. The lists appear only when whole.

    Label Studio is offered the names of `vocabulary`, and those that are predicted.
    """
    check_folder(folder, label_studio=label_studio)
    inputs = list(inputs)
    if label_studio:
        sources, served = list_photographs(inputs), studio.served_folder(inputs)
    verbs, objects = ({*vocabulary.verbs}, {*vocabulary.objects}) if vocabulary else (set(), set())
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
            "threshold": prediction.threshold,
            "reason": prediction.reason,
            "interactions": prediction.interactions,
        }
        listing.write((comma := next(commas)) + b"\n" + orjson.dumps(entry))
        if label_studio:
            task = studio.task(sources[name], served, prediction)
            tasks.write(comma + b"\n" + orjson.dumps(task))
            verbs.update(found.verb for found in prediction.interactions)
            objects.update(found.object for found in prediction.interactions)

    with scratch_folder(folder) as partial:
        others = CSV, *(TASKS, CONFIG) * label_studio
        with (partial / JSON).open("wb") as listing:
            with (partial / CSV).open("wb") as table, (partial / TASKS).open("wb") as tasks:
                table.write(_HEADER)
                tasks.write(b"[")
                listing.write(b'{"format_version":%d,"images":[' % FORMAT_VERSION)
                yield write
                tasks.write(b"\n]\n")
            (partial / CONFIG).write_bytes(studio.config(verbs, objects))
            checksums = (_checksums(folder) or {}) | {name: _crc(partial / name) for name in others}
            listing.write(b'\n],"crc32":%s}\n' % orjson.dumps(checksums))
        for name in others:  # so that a kill here leaves no file of another call
            (folder / name).unlink(missing_ok=True)
        for name in (JSON, *others):
            (partial / name).replace(folder / name)


def _crc(path: pathlib.Path) -> int:
    with path.open("rb") as lines:
        return functools.reduce(lambda crc, line: zlib.crc32(line, crc), lines, 0)


def _identity(path: pathlib.Path) -> str:
    return _folded(os.path.realpath(path))


def _folded(name: str) -> str:
    """Some file systems tell neither case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()
