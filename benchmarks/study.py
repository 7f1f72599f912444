"""A study of 20 runs on cached features, in the time of one run of the main job."""

import argparse
import tempfile
from typing import Any

from benchmarks.commands import time_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="options of `fast`")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    options = [f"data.source={arguments.data / 'vcoco_photos'}", *arguments.overrides]
    words = ["--config=fast", *(f"--config.{option}" for option in options)]
    with tempfile.TemporaryDirectory() as folder:
        _, single = (
            time_command(*words, f"--workdir={folder}/{i}", module="main") for i in range(2)
        )
        study = time_command("study", *words, "--seeds=5", f"--workdir={folder}/study")
    return {
        "single": single,
        "study": study,
        "in_single_runs": study["seconds"] / single["seconds"],
    }
