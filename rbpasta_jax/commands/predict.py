"""`rbpasta predict`: finds interactions in photographs, and draws them."""

import argparse
import itertools
import pathlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.inference.drawing import NOTHING_FOUND, shown_interactions
from rbpasta_jax.inference.interactions import DETECTOR_SIZE, TOP, Photograph, Prediction
from rbpasta_jax.pretrained.cpu import tune_cpu
from rbpasta_jax.reporting import prediction_files
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results
from tfds_hicodet.records import Table, rows_by_image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("images", nargs="+", help="photographs, and folders of them")
    add("--workdir", required=True, help="a finished run, or an exported model")
    add("--output", required=True, type=pathlib.Path, help="folder for the lists and drawings")
    add("--top", type=int, default=TOP, help="most interactions listed a photograph" + default)
    add("--no-drawings", action="store_true", help="write only the CSV and the JSON")
    add("--detector-size", type=int, default=DETECTOR_SIZE, help="its short side" + default)
    add("--detector", help="a DETR's name or folder (default: the run's)")
    add("--pose", help="a ViTPose's name or folder, or '' for no poses (default: the run's)")
    add("--detections", help="COCO results to use in place of the detector")
    add("--keypoints", help="COCO results to use in place of the pose model")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output.expanduser()
    paths = _list_inputs(arguments, output)
    # Boxes from a file refer to the stored pixels, as those of `rbpasta detect` do.
    photographs = _read_all(paths, upright=not (arguments.detections or arguments.keypoints))
    if (first := next(photographs, None)) is None:
        raise InputError("no photograph could be read.")
    photographs = itertools.chain([first], photographs)

    tune_cpu()
    from rbpasta_jax.inference.predictor import Predictor  # JAX loads after the quick checks

    options = ("top", "detector_size", "detector", "pose")
    predictor = Predictor(arguments.workdir, **{key: getattr(arguments, key) for key in options})
    given, done = _given_boxes(arguments, list(paths), predictor.vocabulary.objects), 0
    draw = not arguments.no_drawings
    with prediction_files.prediction_writer(output, paths.values(), draw=draw) as write:
        while batch := dict(itertools.islice(photographs, predictor.batch_size)):
            inputs = [photo._replace(**given.get(name, {})) for name, photo in batch.items()]
            for name, prediction in zip(batch, predictor.batch(inputs), strict=True):
                write(name, prediction)
                tqdm.write(f"{name}: {_one_line(prediction)}")
            done += len(batch)
    print(f"The results for {done:,} of {len(paths):,} photographs are in {output}.")
    if done < len(paths):
        raise InputError(f"{len(paths) - done} of {len(paths)} files could not be read; see above.")


def _list_inputs(arguments: argparse.Namespace, output: pathlib.Path) -> dict[str, pathlib.Path]:
    if (output / "metrics.json").exists() and (output / "checkpoints").exists():
        raise InputError(f"{output} is a run, with its own predictions.csv. Name another --output.")
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Name a folder as --output.")
    extras = filter(None, (arguments.detections, arguments.keypoints))
    named = {pathlib.Path(path).expanduser().resolve() for path in (*arguments.images, *extras)}
    for name in (prediction_files.CSV, prediction_files.JSON):
        if (output / name).resolve() in named:
            raise InputError(f"{output / name} is one of the inputs. Name another --output.")
    # A folder of photographs may hold the drawings of an earlier call.
    return list_photographs(
        path
        for path in list_photographs(arguments.images).values()
        if not path.name.endswith(prediction_files.DRAWING_SUFFIX) or path.resolve() in named
    )


def _read_all(paths: dict[str, pathlib.Path], *, upright: bool) -> Iterator[tuple[str, Photograph]]:
    for name, path in tqdm(paths.items(), unit="image", disable=None, smoothing=0, delay=2):
        try:
            yield name, Photograph.read(path, upright=upright)
        except InputError as error:
            tqdm.write(f"Skipped: {error}", sys.stderr)


def _given_boxes(
    arguments: argparse.Namespace, names: list[str], objects: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """For each name, the fields of its `Photograph` that files supply."""
    given: dict[str, dict[str, Any]] = {}

    def share_out(field: str, table: Table, images: np.ndarray) -> None:
        order = np.argsort(images, kind="stable")  # unlisted rows come first, and no image's
        tables = rows_by_image(type(table)(*(c[order] for c in table)), images[order], len(names))
        for name, rows in zip(names, tables, strict=True):
            given.setdefault(name, {})[field] = rows

    if arguments.detections:
        detections, images = coco_results.read_detections(arguments.detections, names, objects)
        images[detections.objects == coco_results.UNLISTED] = coco_results.UNLISTED
        share_out("detections", detections, images)
    if arguments.keypoints:
        share_out("poses", *coco_results.read_poses(arguments.keypoints, names))
    return given


def _one_line(prediction: Prediction) -> str:
    shown = shown_interactions(prediction.interactions)[:3]
    listed = ", ".join(f"{found.verb} {found.object} {found.score:.2f}" for found in shown)
    return listed or NOTHING_FOUND
