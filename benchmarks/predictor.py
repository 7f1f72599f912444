"""A whole `Predictor` call beside DETR alone in transformers, and the command's first answer."""

import argparse
import statistics
import tempfile
from typing import Any

from PIL import Image, ImageOps

from benchmarks import peer
from benchmarks.commands import time_command
from benchmarks.detector import in_transformers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", help="a run of `fast` (default: the built-in model)")
    parser.add_argument("--images", type=int, default=12)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from rbpasta_jax import Predictor  # not in the peer's process

    paths = peer.photographs(arguments.data)[: arguments.images]
    predictor = Predictor(arguments.workdir, pose="")
    # Mirror images compile each shape, and leave nothing in the cache that would serve the others.
    predictor([ImageOps.mirror(Image.open(path)) for path in paths])
    result = peer.time_beside(predictor, paths, in_transformers, 800)
    with tempfile.TemporaryDirectory() as folder:
        words = ["predict", paths[0], "--pose="]
        words += [f"--workdir={arguments.workdir}"] * bool(arguments.workdir)
        result["first_answer_seconds"] = statistics.median(
            time_command(*words, f"--output={folder}/{turn}")["seconds"] for turn in range(3)
        )
    return result
