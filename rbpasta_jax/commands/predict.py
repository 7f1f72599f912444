"""`rbpasta predict`: finds interactions in photographs and video, and draws them."""

import argparse
import itertools
import pathlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from rbpasta_jax.answers.interactions import TOP, Prediction
from rbpasta_jax.commands import model_options
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.drawing.pictures import shown_interactions
from rbpasta_jax.reporting import label_studio, prediction_files
from rbpasta_jax.reporting.output_folder import OutputFolder
from rbpasta_jax.stages.photograph import Photograph, UnreadablePhotograph, read_all, say_skipped
from rbpasta_jax.video import clips, outputs
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results

if TYPE_CHECKING:
    from rbpasta_jax.answers.predictor import Predictor

SEEN = ".seen"  # in the output folder: what the networks made of each photograph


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
    # A folder of photographs may hold the drawings of an earlier call.
    paths = list_photographs(sources, skipped, leave_out=(prediction_files.DRAWING_SUFFIX,))
    # The detector decodes whatever it has not seen before. With given boxes, nothing may.
    photographs = read_all(
        paths, upright=not arguments.stored_pixels, lazily=not arguments.detections
    )
    first = list(itertools.islice(photographs, 1))
    if not (first or videos):
        raise InputError("no photograph could be read.")
    predictor = model_options.load_predictor(
        arguments, top=arguments.top, threshold=arguments.threshold, cache=output / SEEN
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
    if sources:
        folder = OutputFolder(output, [arguments.detections, arguments.keypoints, arguments.rules])
        folder.check(prediction_files.list_names(label_studio=arguments.label_studio))
    if videos:
        if arguments.detections or arguments.keypoints:
            raise InputError("--detections and --keypoints are for photographs, not for video.")
        clips.check_rates(arguments.fps, arguments.frame_rate)
        outputs.checked_folder(output, videos, draw=not arguments.no_drawings)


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
            for name, prediction in _of_the_readable(predictor, batch).items():
                try:
                    write(name, prediction)
                except UnreadablePhotograph as error:
                    say_skipped(error)
                    continue
                tqdm.write(f"{name}: {_one_line(prediction)}")
                done += 1
    if not done:
        return 0
    print(f"The results for {done:,} of {len(paths):,} photographs are in {output}.")
    if arguments.label_studio:
        print(label_studio.instructions(output, paths.values()))
    return done


def _of_the_readable(predictor: "Predictor", batch: dict[str, Photograph]) -> dict[str, Prediction]:
    """Damage behind a file's header shows only when a network needs the pixels."""
    try:
        return dict(zip(batch, predictor([*batch.values()]), strict=True))
    except UnreadablePhotograph as error:
        rest = {name: own for name, own in batch.items() if own is not error.photograph}
        if len(rest) == len(batch):
            raise
        say_skipped(error)
    return _of_the_readable(predictor, rest) if rest else {}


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
    listed = ", ".join(f"{' '.join(found.phrase.split())} {found.score:.2f}" for found in shown)
    return listed or prediction.reason
