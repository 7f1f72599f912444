"""`rbpasta prepare`: builds a dataset and prints its audit."""

import argparse

from rbpasta_jax.reporting.audit import audit_text
from tfds_hicodet.formats.numbering import NUMBERINGS
from tfds_hicodet.prepare import prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a folder for each phrase, a file of labels, or HICO-DET's archive"
    )
    parser.add_argument("--images", help="the photographs' folder, if they are not with the labels")
    parser.add_argument("--data-dir", help="default: $TFDS_DATA_DIR, or ~/tensorflow_datasets")
    parser.add_argument("--detections", help="a folder with detections_{split}.json, or one file")
    parser.add_argument("--keypoints", help="a folder with keypoints_{split}.json, or one file")
    parser.add_argument("--part-states", help="HAKE's labels for HICO-DET, or 'hake' to download")
    parser.add_argument(
        "--numbering",
        choices=NUMBERINGS,
        help="of the detections' objects (default: as the labelled boxes show)",
    )
    parser.add_argument(
        "--stored-pixels", action="store_true", help="the boxes ignore the EXIF orientation"
    )


def run(arguments: argparse.Namespace) -> None:
    dataset = prepare(
        arguments.source,
        arguments.data_dir,
        images=arguments.images,
        detections=arguments.detections,
        keypoints=arguments.keypoints,
        part_states=arguments.part_states,
        numbering=arguments.numbering,
        stored_pixels=arguments.stored_pixels,
    )
    print(f"{audit_text(dataset)}\nPrepared in {dataset.folder}")
