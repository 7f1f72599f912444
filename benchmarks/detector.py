"""DETR from a JPEG file to boxes: timed beside transformers, and matched with the
detections that transformers made for the test photographs."""

import argparse
import pathlib
from typing import Any

import numpy as np
import tqdm

from benchmarks import peer
from tfds_hicodet import images
from tfds_hicodet.boxes import iou
from tfds_hicodet.formats.coco_results import read_detections
from tfds_hicodet.records import Detections

NAME = "facebook/detr-resnet-50"
SURE, SAME_BOX = 0.5, 0.95


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=int, default=800, help="the reference was made at 800")
    parser.add_argument("--peer-size", type=int, default=800)
    peer.add_dtype(parser)
    parser.add_argument("--timed", type=int, default=8, help="photographs to time")
    parser.add_argument("--matched", type=int, help="photographs to match (default: all)")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from rbpasta_jax.detection.detector import Detector  # not in the peer's process

    paths = peer.photographs(arguments.data)
    detector = Detector(NAME, size=arguments.size, dtype=arguments.dtype)

    def ours(path: pathlib.Path) -> Detections:
        return detector([images.decode(path.read_bytes())])[0]

    timed = paths[: arguments.timed]
    first = sum(peer.timed(ours, path).seconds for path in timed)
    result = peer.time_beside(ours, timed, in_transformers, arguments.peer_size)
    result["compile_seconds"] = first - sum(peer.timed(ours, path).seconds for path in timed)

    reference, owners = read_detections(
        arguments.data / "vcoco_photos" / "detections_test.json",
        [path.name for path in paths],
        detector.labels,
        numbering="coco",
    )
    matches: list[bool] = []
    for index, path in enumerate(progress := tqdm.tqdm(paths[: arguments.matched], unit="image")):
        found, sure = ours(path), (owners == index) & (reference.scores > SURE)
        close = iou(reference.boxes[sure, None], found.boxes) >= SAME_BOX
        matches.extend((close & (reference.objects[sure, None] == found.objects)).any(1))
        progress.set_postfix_str(f"{sum(matches)} of {len(matches)} boxes matched")
    rate = float(np.mean(matches)) if matches else None
    return {**result, "dtype": arguments.dtype, "reference_boxes": len(matches), "match_rate": rate}


def in_transformers(size: int) -> peer.Work:
    import transformers

    model = transformers.DetrForObjectDetection.from_pretrained(NAME)
    processor = transformers.AutoImageProcessor.from_pretrained(
        NAME, size={"shortest_edge": size, "longest_edge": round(size * 1333 / 800)}
    )

    def work(path: pathlib.Path) -> Any:
        image = images.decode(path.read_bytes()).copy()
        outputs = model(**processor(image, return_tensors="pt"))
        return processor.post_process_object_detection(outputs, 0.2, [image.shape[:2]])

    return work
