"""`rbpasta predict`: finds interactions in photographs and video, and draws them."""

import argparse
import itertools
import pathlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from rbpasta_jax.commands import model_options
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.inference.drawing import shown_interactions
from rbpasta_jax.inference.interactions import TOP, Prediction
from rbpasta_jax.inference.photograph import Photograph, read_all
from rbpasta_jax.reporting import label_studio, prediction_files
from rbpasta_jax.video import clips, outputs
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import check_outputs
from tfds_hicodet.formats import coco_results

if TYPE_CHECKING:
    from rbpasta_jax.inference.predictor import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("images", nargs="+", help="photographs, folders of them, clips, and frames/%%04d.jpg")
    add("--output", required=True, type=pathlib.Path, help="folder for the lists and drawings")
    add("--top", type=int, default=TOP, help="most interactions listed a photograph" + default)
    add("--threshold", type=float, help="least score listed (default: none; drawn: the model's)")
    add("--no-drawings", action="store_true", help="write only the lists")
    add("--label-studio", action="store_true", help="also write the answers as tasks to correct")
    add("--detections", help="COCO results to use in place of the detector")
    add("--keypoints", help="COCO results to use in place of the pose model")
    add("--numbering", choices=coco_results.NUMBERINGS, help="of the objects in --detections")
    add("--stored-pixels", action="store_true", help="ignore the EXIF orientation")
    add("--fps", type=float, default=clips.FPS, help="frames scored a second of video" + default)
    add("--frame-rate", type=float, default=clips.FRAME_RATE, help="if a clip has none" + default)
    model_options.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    output, draw = arguments.output.expanduser(), not arguments.no_drawings
    videos, sources = clips.split_inputs(arguments.images)
    _check(arguments, output, videos, sources)
    skipped: list[InputError] = []
    paths = _list_photographs(sources, skipped)
    photographs = read_all(paths, upright=not arguments.stored_pixels)
    first = list(itertools.islice(photographs, 1))
    if not (first or videos):
        raise InputError("no photograph could be read.")
    predictor = model_options.load_predictor(
        arguments, top=arguments.top, threshold=arguments.threshold
    )
    done = (
        _predict(arguments, predictor, paths, itertools.chain(first, photographs)) if first else 0
    )
    if videos:
        from rbpasta_jax.video.job import predict_clips

        rates = {"fps": arguments.fps, "frame_rate": arguments.frame_rate}
        predict_clips(predictor, videos, output, threshold=predictor.threshold, draw=draw, **rates)
    if done < len(paths):
        raise InputError(f"{len(paths) - done} of {len(paths)} files could not be read; see above.")
    if skipped:
        raise InputError(f"{len(skipped)} of the folders or files could not be read; see above.")


def _check(
    arguments: argparse.Namespace,
    output: pathlib.Path,
    videos: Sequence[clips.Clip],
    sources: Sequence[Any],
) -> None:
    if (output / "metrics.json").exists() and (output / "checkpoints").exists():
        raise InputError(f"{output} is a run, with its own predictions.csv. Name another --output.")
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Name a folder as --output.")
    if sources:
        lists = [output / name for name in (prediction_files.CSV, prediction_files.JSON)]
        check_outputs(lists, [arguments.detections, arguments.keypoints, arguments.rules])
        prediction_files.check_folder(output, label_studio=arguments.label_studio)
    if videos:
        if arguments.detections or arguments.keypoints:
            raise InputError("--detections and --keypoints are for photographs, not for video.")
        clips.check_rates(arguments.fps, arguments.frame_rate)
        outputs.check_folder(output, videos, draw=not arguments.no_drawings)


def _list_photographs(sources: Sequence[Any], skipped: list[InputError]) -> dict[str, pathlib.Path]:
    named = {pathlib.Path(path).expanduser().resolve() for path in sources}
    # A folder of photographs may hold the drawings of an earlier call.
    return list_photographs(
        path
        for path in list_photographs(sources, skipped).values()
        if not path.name.endswith(prediction_files.DRAWING_SUFFIX) or path.resolve() in named
    )


def _predict(
    arguments: argparse.Namespace,
    predictor: "Predictor",
    paths: dict[str, pathlib.Path],
    photographs: Iterator[tuple[str, Photograph]],
) -> int:
    """Returns how many were done."""
    output, vocabulary = arguments.output.expanduser(), predictor.vocabulary
    given, done = _given_boxes(arguments, list(paths), vocabulary.objects), 0
    options = {"draw": not arguments.no_drawings, "label_studio": arguments.label_studio}
    with prediction_files.prediction_writer(
        output, paths.values(), vocabulary=vocabulary, **options
    ) as write:
        while batch := dict(itertools.islice(photographs, predictor.batch_size)):
            for name, photograph in batch.items():
                vars(photograph).update(given[name])
            for name, prediction in zip(batch, predictor([*batch.values()]), strict=True):
                write(name, prediction)
                tqdm.write(f"{name}: {_one_line(prediction)}")
            done += len(batch)
    print(f"The results for {done:,} of {len(paths):,} photographs are in {output}.")
    if arguments.label_studio:
        print(label_studio.instructions(output, paths.values()))
    return done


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
    shown = shown_interactions(prediction)[:3]
    listed = ", ".join(f"{found.verb} {found.object} {found.score:.2f}" for found in shown)
    return listed or prediction.reason
