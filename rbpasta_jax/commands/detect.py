"""`rbpasta detect`: writes detections, and poses if asked, in COCO's results format."""

import argparse
import pathlib
import sys
from collections.abc import Callable, Iterator

import numpy as np
import orjson
import tqdm

from rbpasta_jax.detection import coco_writer
from rbpasta_jax.detection.journal import Journal
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.pretrained.cpu import tune_cpu
from rbpasta_jax.pretrained.hub import weights_fingerprint
from tfds_hicodet import files, images
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import PERSON

_BATCHES_AT_A_TIME = 8  # enough to fill a batch of each shape
_BYTES_AT_A_TIME = 1 << 29


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("images", nargs="+", help="photographs, and folders of them")
    add("--output", required=True, type=pathlib.Path, help="JSON file for the detections")
    add("--keypoints", type=pathlib.Path, help="JSON file for the poses of the people found")
    add("--detector", default="facebook/detr-resnet-50", help="a DETR's name or folder" + default)
    add("--pose", default="usyd-community/vitpose-base-simple", help="a ViTPose's" + default)
    add("--size", type=int, default=800, help="short side that the detector sees" + default)
    add("--threshold", type=float, default=0.2, help="lowest score kept" + default)


def run(arguments: argparse.Namespace) -> None:
    outputs = {"detections": arguments.output}
    if arguments.keypoints:
        outputs["poses"] = arguments.keypoints
    photographs = list_photographs(arguments.images)
    _check_outputs(list(outputs.values()), list(photographs.values()))
    pose_fingerprint = arguments.keypoints and weights_fingerprint(arguments.pose)
    models = weights_fingerprint(arguments.detector), pose_fingerprint
    describe, batch_size = _load(arguments)
    journal = Journal(
        arguments.output.with_name(arguments.output.name + ".journal"),
        (models, arguments.size, arguments.threshold),
    )
    keys: dict[str, str] = {}
    for chunk in _undone(photographs, journal, keys, _BATCHES_AT_A_TIME * batch_size):
        for key, result in zip(chunk, describe(list(chunk.values())), strict=True):
            journal[key] = result

    if keys:
        ids = coco_writer.image_ids(list(photographs))
        for kind, path in outputs.items():
            entries = [
                {"image_id": ids[name], "file_name": name, **entry}
                for name, key in keys.items()
                for entry in journal[key][kind]
            ]
            files.write_atomically(path, orjson.dumps(entries))
            print(f"Wrote {len(entries):,} {kind} in {len(keys):,} photographs to {path}")
    if not 0 < len(keys) < len(photographs):
        journal.path.unlink()
    if unread := len(photographs) - len(keys):
        raise InputError(
            f"{unread} of {len(photographs)} files could not be read. Replace them and run the"
            " command again; it will not repeat the others."
        )


def _check_outputs(outputs: list[pathlib.Path], photographs: list[pathlib.Path]) -> None:
    taken = {path.resolve() for path in photographs}
    for path in outputs:
        if path.is_dir() or path.resolve() in taken:
            raise InputError(f"{path} is a folder, a photograph or the other output. Name a file.")
        taken.add(path.resolve())


def _load(
    arguments: argparse.Namespace,
) -> tuple[Callable[[list[np.ndarray]], Iterator[dict[str, coco_writer.Entries]]], int]:
    """A function from images to their entries, and the batch size that suits it."""
    tune_cpu()
    from rbpasta_jax.data.folders import keep_compiled  # JAX loads after the quick checks
    from rbpasta_jax.detection.detector import Detector
    from rbpasta_jax.detection.pose import PoseEstimator

    keep_compiled()
    detector = Detector(arguments.detector, size=arguments.size, threshold=arguments.threshold)
    estimator = arguments.keypoints and PoseEstimator(arguments.pose)
    if estimator and PERSON not in detector.labels:
        raise InputError(f"{arguments.detector} has no label {PERSON!r}, which --keypoints needs.")
    categories = coco_writer.category_ids(detector.labels)

    def describe(pixels: list[np.ndarray]) -> Iterator[dict[str, coco_writer.Entries]]:
        for image, found in zip(pixels, detector(pixels), strict=True):
            result = {"detections": coco_writer.detection_entries(found, categories)}
            if estimator:
                people = found.objects == detector.labels.index(PERSON)
                poses = estimator(image, found.boxes[people])
                result["poses"] = coco_writer.pose_entries(poses, found.scores[people])
            yield result

    return describe, detector.batch_size


def _undone(
    photographs: dict[str, pathlib.Path], journal: Journal, keys: dict[str, str], count: int
) -> Iterator[dict[str, np.ndarray]]:
    """Chunks of the images that the journal lacks, by key. Fills `keys` for all that are good."""
    chunk: dict[str, np.ndarray] = {}
    for name, path in tqdm.tqdm(photographs.items(), unit="image", disable=None, smoothing=0):
        try:
            if (key := journal.key(path)) not in journal:
                chunk[key] = images.decode(files.read_bytes(path))
            keys[name] = key
        except (InputError, OSError) as error:
            tqdm.tqdm.write(f"Skipped {path}: {error}", sys.stderr)
        if len(chunk) == count or sum(x.nbytes for x in chunk.values()) > _BYTES_AT_A_TIME:
            yield chunk
            chunk = {}
    yield chunk
