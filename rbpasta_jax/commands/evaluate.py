"""`rbpasta evaluate`: scores any model's predictions. Imports no JAX."""

import argparse
import concurrent.futures
import json
import math
import os
import textwrap

from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.mistakes import find_mistakes
from rbpasta_jax.evaluation.predictions import start_reading
from rbpasta_jax.evaluation.protocols import PROTOCOLS
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.reporting.summary import facts_text, ignored_text, map_table
from tfds_hicodet.annotations import files_read, is_hico_det, read_annotations
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import check_outputs, write_atomically
from tfds_hicodet.labelling.export import ALL

_DIAGNOSED_UNASKED = 150_000  # rows; with more, finding the mistakes would be a wait


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", help="predictions.csv, or PPDM / QPIC predictions as .json")
    parser.add_argument("--annotations", required=True, help="the test split, in any known format")
    parser.add_argument("--image-labels", help="HICO-DET's anno.mat, for official Known Object mAP")
    parser.add_argument("--output", help="JSON file for all metrics, per class too")
    parser.add_argument(
        "--protocol", choices=PROTOCOLS, default="official", help="whose conventions to follow"
    )
    parser.add_argument("--unseen", help="a zero-shot split's name, or a file of unseen classes")
    parser.add_argument("--export-mat", help="also write the official toolkit's detections.mat")
    parser.add_argument("--report", metavar="FILE.html", help="a page that explains the mistakes")
    parser.add_argument("--images", metavar="FOLDER", help="the test photographs, for --report")
    parser.add_argument(
        "--threshold", type=float, default=0.5, help="the least score of an answer (default: 0.5)"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.images and not arguments.report:
        raise InputError("--images is for the report's pictures. Add --report FILE.html.")
    if arguments.images and not os.path.isdir(arguments.images):
        raise InputError(f"{arguments.images} is not a folder. Name that of the test photographs.")
    if not math.isfinite(arguments.threshold):
        raise InputError(f"--threshold cannot be {arguments.threshold}. Give a score, such as 0.5.")
    inputs = arguments.predictions, arguments.image_labels, arguments.unseen, arguments.images
    outputs = arguments.output, arguments.export_mat, arguments.report
    check_outputs(outputs, [*inputs, *files_read(arguments.annotations)])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reading = pool.submit(start_reading, arguments.predictions)
        annotations = read_annotations(arguments.annotations, image_labels=arguments.image_labels)
    if annotations.is_held_out:
        # The labels state no test split. A run predicts the held-out part, and `predict` all.
        every = read_annotations(arguments.annotations, split=ALL)
        images = reading.result()(every.names, every.vocabulary, True).images
        if not {every.names[index] for index in {*images.tolist()}} <= {*annotations.names}:
            annotations = every
        which = "photographs" if annotations is every else "held-out photographs, as in training"
        print(f"The labels state no test split. Scoring all {len(annotations.names):,} {which}.")
    truth = Truth.from_annotations(annotations)
    unseen = None
    if arguments.unseen:
        from rbpasta_jax.data.zero_shot import unseen_classes

        unseen = unseen_classes(arguments.unseen, truth.vocabulary)
    predictions = reading.result()(truth.image_names, truth.vocabulary, annotations.open_classes)
    metrics = evaluate(predictions, truth, protocol=arguments.protocol, unseen=unseen)
    print(map_table(metrics))
    if ignored := ignored_text(counted(predictions, truth), truth):
        print(textwrap.fill(ignored, 100))
    if is_hico_det(annotations) and not annotations.has_image_labels:
        print("Known Object is approximated from the boxes: add --image-labels anno.mat.")
    if arguments.output:
        write_atomically(arguments.output, (json.dumps(metrics, indent=2) + "\n").encode())
    if arguments.export_mat:
        from rbpasta_jax.evaluation.matlab_export import write_mat

        write_mat(arguments.export_mat, predictions, truth)
    if not arguments.report and len(predictions.scores) > _DIAGNOSED_UNASKED:
        print("Add --report FILE.html to see where the rest was lost.")
        return
    diagnosis = Diagnosis(
        find_mistakes(predictions, truth, arguments.protocol), arguments.threshold
    )
    metrics["mistakes"] = diagnosis.summary()
    if arguments.report:
        from rbpasta_jax.reporting.gallery import gallery_of
        from rbpasta_jax.reporting.photographs import photographs_in
        from rbpasta_jax.reporting.report import evaluation_report

        gallery = gallery_of(diagnosis, photographs_in(arguments.images, annotations))
        source = os.path.basename(arguments.predictions)
        write_atomically(arguments.report, evaluation_report(metrics, diagnosis, gallery, source))
        print(f"The report is {arguments.report}.")
    print(f"\n{facts_text(metrics)}")
