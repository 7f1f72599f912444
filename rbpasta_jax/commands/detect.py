"""`rbpasta detect`: writes detections, and poses if asked, in COCO's results format."""

import argparse
import itertools
import pathlib
import shutil

import orjson

from rbpasta_jax.configs import default
from rbpasta_jax.detection import coco_writer
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.pretrained.cpu import tune_cpu
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.photograph import read_all
from tfds_hicodet import files
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.records import Poses
from tfds_hicodet.vocabulary import PERSON

_BATCHES_AT_A_TIME = 8  # enough to fill a batch of each shape
_DEFAULTS = Settings.of(default.get_config()).detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, shown = parser.add_argument, " (default: %(default)s)"
    add("images", nargs="+", help="photographs, and folders of them")
    add("--output", required=True, type=pathlib.Path, help="JSON file for the detections")
    add("--keypoints", type=pathlib.Path, help="JSON file for the poses of the people found")
    add("--detector", default=_DEFAULTS.name, help="a DETR's name or folder" + shown)
    add("--pose", default=_DEFAULTS.pose, help="a ViTPose's" + shown)
    add(
        "--size", type=int, default=_DEFAULTS.size, help="short side that the detector sees" + shown
    )
    add("--objects", nargs="+", default=[], metavar="NAME", help="to find besides the detector's")
    add("--open-detector", default=_DEFAULTS.open, help="an OWL-ViT's, for those" + shown)
    add("--threshold", type=float, default=0.2, help="lowest score kept" + shown)
    add("--stored-pixels", action="store_true", help="ignore the EXIF orientation")


def run(arguments: argparse.Namespace) -> None:
    skipped: list[InputError] = []
    paths = list_photographs(arguments.images, skipped)
    progress = arguments.output.with_name(f".{arguments.output.name}.progress")
    files.check_outputs([arguments.output, arguments.keypoints], paths.values())
    entries = _describe(arguments, paths, progress)
    ids = coco_writer.image_ids(list(paths))
    for kind, path in ("detections", arguments.output), ("poses", arguments.keypoints):
        if path and entries:
            rows = [
                {"image_id": ids[name], "file_name": name, **entry}
                for name, own in entries.items()
                for entry in own[kind]
            ]
            files.write_atomically(path, orjson.dumps(rows))
            print(f"Wrote {len(rows):,} {kind} in {len(entries):,} photographs to {path}")
    if unread := len(paths) - len(entries):
        raise InputError(
            f"{unread} of {len(paths)} files could not be read. Replace them and run the"
            " command again; it will not repeat the others."
        )
    if skipped:
        raise InputError(
            f"{len(skipped)} of the folders or files could not be read; see above. Running the"
            " command again will not repeat the others."
        )
    shutil.rmtree(progress)


def _describe(
    arguments: argparse.Namespace, paths: dict[str, pathlib.Path], progress: pathlib.Path
) -> dict[str, dict[str, coco_writer.Entries]]:
    tune_cpu()
    from etils import epath  # JAX loads after the quick checks

    from rbpasta_jax import cluster
    from rbpasta_jax.data.folders import keep_compiled
    from rbpasta_jax.stages.boxes_and_poses import FindPoses
    from rbpasta_jax.stages.cache import Cache
    from rbpasta_jax.stages.finder import Finder

    keep_compiled()
    options = _DEFAULTS._replace(
        name=arguments.detector, size=arguments.size, open=arguments.open_detector
    )
    dtype, cache = cluster.compute_dtype("auto"), Cache(epath.Path(progress))
    wanted = list(dict.fromkeys(map(normalise, arguments.objects)))
    find = Finder(wanted, options, arguments.threshold, dtype, cache)
    pose = FindPoses(arguments.pose, dtype)
    labels = [*find.labels, *(name for name in wanted if name not in find.labels)]
    if arguments.keypoints and PERSON not in labels:
        raise InputError(f"{arguments.detector} has no label {PERSON!r}, which --keypoints needs.")
    categories, entries = coco_writer.category_ids(labels), {}
    photographs = read_all(paths, upright=not arguments.stored_pixels)
    while chunk := dict(
        itertools.islice(photographs, _BATCHES_AT_A_TIME * cluster.rows_at_a_time())
    ):
        boxes = find.closed_boxes([*chunk.values()], labels)
        if find.open_objects:
            proposals = find.proposals([*chunk.values()])
            boxes = [
                find.with_open_boxes(*own, labels) for own in zip(boxes, proposals, strict=True)
            ]
        for (name, photo), found in zip(chunk.items(), boxes, strict=True):
            found = found.clipped(photo.size)
            entries[name] = {"detections": coco_writer.detection_entries(found, categories, labels)}
            if arguments.keypoints:
                people = found.take(found.objects == labels.index(PERSON))
                poses = Poses(*cache(pose, [(photo, people.boxes)])[0])
                entries[name]["poses"] = coco_writer.pose_entries(poses, people.scores)
    return entries
