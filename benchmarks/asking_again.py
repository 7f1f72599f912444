"""Whole `rbpasta predict` commands, with drawings: a first phrase, later ones, and a new object."""

import argparse
import pathlib
import tempfile
from typing import Any

from benchmarks.commands import time_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--copies", type=int, default=1, help="of each photograph")
    parser.add_argument("--every", type=int, default=1, help="take only each n-th photograph")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    paths = sorted((arguments.data / "actions/test").glob("*/*"))[:: arguments.every]
    with tempfile.TemporaryDirectory() as name:
        (photographs := pathlib.Path(name, "photographs")).mkdir()
        for number, path in enumerate(paths * arguments.copies):
            # Decoders pass over what follows a JPEG, but the cache takes each copy for a new file.
            (photographs / f"{number}.jpg").write_bytes(path.read_bytes() + b"%d" % number)

        def ask(phrase: str, output: str, *more: str) -> float:
            words = "predict", photographs, "--find", phrase, f"--output={name}/{output}", *more
            return time_command(*words)["seconds"]

        seconds = {
            "first": ask("ride bicycle", "out"),
            "second": ask("talk on phone", "out"),
            "second_without_drawings": ask("repair bicycle", "out", "--no-drawings"),
            "second_that_needs_the_text_tower": ask("shrug", "out"),
            "first_outside_coco": ask("play guitar", "other"),
        }
        kept = sum(own.stat().st_size for own in pathlib.Path(name, "out/.seen").rglob("*.safe*"))
    count = len(paths) * arguments.copies
    return {"photographs": count, "seconds": seconds, "bytes_kept_a_photograph": kept / count}
