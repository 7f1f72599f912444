"""Runs the benchmark module NAME, which has `add_arguments(parser)` and `run(arguments)`."""

import argparse
import importlib
import json
import pathlib
import resource
import sys

from rbpasta_jax.cli import messages_for_bad_input

BENCHMARKS = (
    "asking_again",
    "backbones",
    "cached_training",
    "commands",
    "crowd",
    "detector",
    "evaluator",
    "owlvit",
    "paper_inference",
    "paper_train_step",
    "predictor",
    "rehearsal",
    "sizing",
    "study",
    "unseen_verbs",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", choices=BENCHMARKS)
    benchmark = importlib.import_module(f"benchmarks.{parser.parse_args(sys.argv[1:2]).name}")
    parser.description = benchmark.__doc__
    parser.add_argument("--output", type=pathlib.Path, help="JSON file for the result")
    parser.add_argument(
        "--data",
        type=pathlib.Path,
        default=pathlib.Path(__file__).resolve().parents[2] / "shared" / "data",
        help="folder that holds hico_det/ and vcoco_photos/",
    )
    benchmark.add_arguments(parser)
    arguments = parser.parse_intermixed_args()
    with messages_for_bad_input():
        result = benchmark.run(arguments)
    result.setdefault("peak_memory_mb", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    text = json.dumps(result, indent=2)
    print(text)
    if arguments.output:
        arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
