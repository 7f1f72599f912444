"""Times `rbpasta prepare` on a full-size stand-in for HICO-DET.

The annotations and part states of all 47,776 images are real. The pixels are stand-ins and the
detections are simulated from the labels, so no accuracy measured on this folder means anything.
"""

import argparse
import concurrent.futures
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import scipy.io

from benchmarks.stand_in import simulated_detections, size_of, stand_in_image
from tfds_hicodet import files
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare
from tfds_hicodet.records import Record

_NOTICE = "STAND_IN.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder", type=pathlib.Path, required=True, help="for the stand-in source"
    )
    parser.add_argument("--data-dir", type=pathlib.Path, help="keeps the prepared dataset there")
    parser.add_argument("--every", type=int, default=1, help="keeps only every Nth image")
    parser.add_argument("--distractors", type=int, default=3, help="false detections in each image")
    parser.add_argument(
        "--photograph", type=pathlib.Path, help="stretched to each size, in place of tiny drawings"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if not (arguments.folder / _NOTICE).exists():
        # In a process of its own, or its memory would count towards that of the child below.
        with concurrent.futures.ProcessPoolExecutor(1) as pool:
            pool.submit(_write_source, arguments).result()
    with tempfile.TemporaryDirectory() as scratch:
        data_dir = arguments.data_dir or scratch
        (arguments.folder / "anno.mat").touch()  # a changed source is always built again
        cold, unchanged = (_measure(arguments.folder, data_dir) for _ in range(2))
        dataset = prepare(arguments.folder, data_dir)
    return {
        "data": "real annotations, stand-in pixels, simulated detections",
        **cold,
        "seconds_when_unchanged": unchanged["seconds"],
        "classes": len(dataset.vocabulary.classes),
        "rare_classes": len(dataset.vocabulary.rare or ()),
        "part_states": len(dataset.vocabulary.part_states),
        **{
            f"{split}_{key}": audit[key]
            for split, audit in dataset.audit.items()
            for key in ("images", "pairs", "pairs_without_states", "detections")
        },
    }


def _measure(source: files.PathLike, data_dir: files.PathLike) -> dict[str, float]:
    arguments = ["-m", "rbpasta_jax.cli", "prepare", source, "--data-dir", data_dir]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise InputError(f"`rbpasta prepare {source}` failed.")
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_memory_mb": usage.ru_maxrss / 1024,
    }


def _write_source(arguments: argparse.Namespace) -> None:
    """Lays the files out as the official archive does."""
    real, folder = arguments.data / "hico_det", arguments.folder
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not a finished stand-in. Give a new or empty folder.")
    states = real / "hake" / "hico-det-instance-level.tar.gz"
    structs = {}
    for split, path in ("train", states), ("test", real / "instances_test2015.json.gz"):
        records = read_annotations(path).records[:: arguments.every]
        (images := folder / "images" / f"{split}2015").mkdir(parents=True)
        rng = np.random.default_rng(0)
        detections = []
        for record in records:
            (images / record.name).write_bytes(
                stand_in_image(size_of(record), arguments.photograph)
            )
            detections += simulated_detections(record, rng, arguments.distractors)
        (folder / f"detections_{split}.json").write_bytes(orjson.dumps(detections))
        structs[f"bbox_{split}"] = _struct([_official(r) for r in records], "filename size hoi")
    scipy.io.savemat(folder / "anno_bbox.mat", structs, do_compression=True)
    for path in states, real / "anno.mat":
        shutil.copyfile(path, folder / path.name)
    files.write_atomically(folder / _NOTICE, str(__doc__).encode())


def _struct(rows: Sequence[tuple[Any, ...]], fields: str) -> np.ndarray:
    return np.array(rows, [(field, object) for field in fields.split()])


def _official(record: Record) -> tuple[Any, ...]:
    """One element of anno_bbox.mat's bbox_train or bbox_test."""
    entries = []
    for index in dict.fromkeys(record.pairs.classes.tolist()):
        structs, links = [], []
        for boxes in record.pairs.human_boxes, record.pairs.object_boxes:
            inclusive = np.add(boxes[record.pairs.classes == index], (1, 1, 0, 0))
            distinct, link = np.unique(inclusive[:, [0, 2, 1, 3]], axis=0, return_inverse=True)
            structs.append(_struct([*map(tuple, distinct.tolist())], "x1 x2 y1 y2"))
            links.append(link + 1)
        entries.append((index + 1, *structs, np.column_stack(links), 0))
    return (
        record.name,
        _struct([(*size_of(record), 3)], "width height depth"),
        _struct(entries, "id bboxhuman bboxobject connection invis"),
    )
