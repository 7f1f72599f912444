"""`rbpasta predict`: finds interactions in photographs, and draws them."""

import argparse
import itertools
import pathlib
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from rbpasta_jax.configuration import load_config
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.inference.drawing import NOTHING_FOUND, shown_interactions
from rbpasta_jax.inference.interactions import TOP, Prediction
from rbpasta_jax.inference.photograph import read_all
from rbpasta_jax.pretrained.cpu import tune_cpu
from rbpasta_jax.reporting import prediction_files
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import check_outputs
from tfds_hicodet.formats import coco_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("images", nargs="+", help="photographs, and folders of them")
    add("--workdir", required=True, help="a finished run, or an exported model")
    add("--output", required=True, type=pathlib.Path, help="folder for the lists and drawings")
    add("--top", type=int, default=TOP, help="most interactions listed a photograph" + default)
    add("--no-drawings", action="store_true", help="write only the CSV and the JSON")
    add("--detector-size", type=int, help="its short side (default: the run's)")
    add("--detector", help="a DETR's name or folder (default: the run's)")
    add("--pose", help="a ViTPose's name or folder, or '' for no poses (default: the run's)")
    add("--detections", help="COCO results to use in place of the detector")
    add("--keypoints", help="COCO results to use in place of the pose model")
    add("--numbering", choices=coco_results.NUMBERINGS, help="of the objects in --detections")
    add("--stored-pixels", action="store_true", help="ignore the EXIF orientation")
    add("--config", help="the file that registers the model's own pieces, if it has any")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output.expanduser()
    paths = _list_inputs(arguments, output)
    photographs = read_all(paths, upright=not arguments.stored_pixels)
    if (first := next(photographs, None)) is None:
        raise InputError("no photograph could be read.")
    photographs = itertools.chain([first], photographs)

    tune_cpu()
    if arguments.config:
        load_config(arguments.config)
    from rbpasta_jax.inference.predictor import Predictor  # JAX loads after the quick checks

    options = ("top", "detector_size", "detector", "pose")
    predictor = Predictor(arguments.workdir, **{key: getattr(arguments, key) for key in options})
    given, done = _given_boxes(arguments, list(paths), predictor.vocabulary.objects), 0
    draw = not arguments.no_drawings
    with prediction_files.prediction_writer(output, paths.values(), draw=draw) as write:
        while batch := dict(itertools.islice(photographs, predictor.batch_size)):
            for name, photograph in batch.items():
                vars(photograph).update(given[name])
            for name, prediction in zip(batch, predictor.batch([*batch.values()]), strict=True):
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
    lists = [output / name for name in (prediction_files.CSV, prediction_files.JSON)]
    check_outputs(lists, [arguments.detections, arguments.keypoints])
    prediction_files.check_folder(output)
    named = {pathlib.Path(path).expanduser().resolve() for path in arguments.images}
    # A folder of photographs may hold the drawings of an earlier call.
    return list_photographs(
        path
        for path in list_photographs(arguments.images).values()
        if not path.name.endswith(prediction_files.DRAWING_SUFFIX) or path.resolve() in named
    )


def _given_boxes(
    arguments: argparse.Namespace, names: list[str], objects: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """For each name, the fields of its `Photograph` that files supply."""
    read: dict[str, Any] = {}
    if path := arguments.detections:
        read["detections"] = coco_results.read_detections(
            path, names, objects, numbering=arguments.numbering
        )
    if path := arguments.keypoints:
        read["poses"] = coco_results.read_poses(path, names)
    tables = {
        field: coco_results.by_image(rows, owners, len(names))
        for field, (rows, owners) in read.items()
    }
    return {name: {field: own[i] for field, own in tables.items()} for i, name in enumerate(names)}


def _one_line(prediction: Prediction) -> str:
    shown = shown_interactions(prediction.interactions)[:3]
    listed = ", ".join(f"{found.verb} {found.object} {found.score:.2f}" for found in shown)
    return listed or NOTHING_FOUND
