"""The files of `rbpasta predict`, written a photograph at a time so that memory stays flat."""

import contextlib
import dataclasses
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import orjson

from rbpasta_jax.answers import conversions
from rbpasta_jax.answers.interactions import Interaction, Prediction
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.reporting import label_studio as studio
from rbpasta_jax.reporting import stops
from rbpasta_jax.reporting.output_folder import DRAWN, OutputFolder
from tfds_hicodet.spreadsheets import text_cell
from tfds_hicodet.vocabulary import Vocabulary

FORMAT_VERSION = 2
CSV, JSON = "predictions.csv", "predictions.json"
TASKS, CONFIG = studio.TASKS, studio.CONFIG
DRAWING_SUFFIX = f"{DRAWN}.jpg"
_ENTRIES = "entries"  # of the JSON, a line each, until the drawings' names are certain


def list_names(*, label_studio: bool) -> list[str]:
    return [CSV, JSON, *(TASKS, CONFIG) * label_studio]


@contextlib.contextmanager
def prediction_writer(
    folder: pathlib.Path,
    inputs: Iterable[pathlib.Path],
    *,
    draw: bool,
    label_studio: bool = False,
    vocabulary: Vocabulary | None = None,
) -> Iterator[Callable[[str, Prediction], None]]:
    """Gives a function that takes each name and result.

    If the block is left early, what was finished is kept under names that say so.
    Label Studio is offered the names of `vocabulary`, and those that are predicted.
    """
    inputs, lists = list(inputs), list_names(label_studio=label_studio)
    (output := OutputFolder(folder, inputs)).check(lists)
    if label_studio:
        sources, served = list_photographs(inputs), studio.served_folder(inputs)
    verbs, objects = ({*vocabulary.verbs}, {*vocabulary.objects}) if vocabulary else (set(), set())
    done, is_intact, complete = 0, True, False

    def write(name: str, prediction: Prediction) -> None:
        nonlocal done, is_intact
        drawing = None
        if draw:
            picture = prediction.draw()
            drawing = output.new_name(pathlib.PurePath(name).stem, DRAWING_SUFFIX)
            picture.save(drafts / drawing, "JPEG", quality=90, subsampling=0)
        rows = "".join(_row(name, found) for found in prediction.interactions).encode()
        entry = orjson.dumps(prediction.to_dict() | {"image": name, "drawing": drawing})
        if label_studio:
            task = orjson.dumps(studio.task(sources[name], served, _each_class_once(prediction)))
            verbs.update(found.verb for found in prediction.interactions)
            objects.update(found.object for found in prediction.interactions)
        with stops.held():
            is_intact = False  # if the disk fills here, the lists end within a row
            table.write(rows)
            entries.write(entry + b"\n")
            if label_studio:
                tasks.write(b"," * bool(done) + b"\n" + task)
            done, is_intact = done + 1, True
            if drawing:
                output.add_drawing(drawing)

    with (
        output.drafts() as drafts,
        (drafts / CSV).open("wb") as table,
        (drafts / TASKS).open("wb") as tasks,
        (drafts / _ENTRIES).open("w+b") as entries,
    ):
        table.write(",".join(conversions.COLUMNS).encode() + b"\n")
        tasks.write(b"[")
        try:
            yield write
            complete = True
        finally:
            with stops.held():
                if done and is_intact:
                    tasks.write(b"\n]\n")
                    tasks.close()
                    table.close()
                    (drafts / CONFIG).write_bytes(studio.config(verbs, objects))
                    renamed = output.publish_drawings(complete=complete)
                    _write_json(drafts / JSON, entries, renamed, complete)
                    output.publish_lists(lists, complete=complete)


def _row(name: str, found: Interaction) -> str:
    values = conversions.row(name, found) | {"score": float(f"{found.score:.7g}")}
    cells = (
        "" if value is None else text_cell(value) if isinstance(value, str) else str(value)
        for value in values.values()
    )
    return ",".join(cells) + "\n"


def _each_class_once(prediction: Prediction) -> Prediction:
    """Two phrases may mean one class, and a pair is labelled with it only once."""
    best: dict[object, Interaction] = {}
    for found in prediction.interactions:
        best.setdefault((found.verb, found.object, found.human_box, found.object_box), found)
    return dataclasses.replace(prediction, interactions=list(best.values()))


def _write_json(
    path: pathlib.Path, entries: BinaryIO, renamed: Mapping[str, str], complete: bool
) -> None:
    entries.seek(0)
    with path.open("wb") as file:
        file.write(b'{"format_version":%d,"images":[' % FORMAT_VERSION)
        for number, line in enumerate(entries):
            if renamed and (entry := orjson.loads(line))["drawing"] in renamed:
                line = orjson.dumps(entry | {"drawing": renamed[entry["drawing"]]})
            file.write(b"," * bool(number) + b"\n" + line.rstrip())
        file.write(b'\n],"complete":%s}\n' % orjson.dumps(complete))
