"""Prepares the data if need be, trains or resumes, and evaluates."""

import argparse
import pathlib
from collections.abc import Sequence

from rbpasta_jax.cli import messages_for_bad_input, own_process
from rbpasta_jax.configuration import load_config

OVERRIDES = "Any option of configs/default.py can be set as --config.KEY=VALUE."
SYNTHETIC = """
These figures are for SYNTHETIC drawings. They show that the pipeline works, and nothing about
real photographs. To train on HICO-DET or on your own dataset:

    rbpasta train FOLDER --workdir runs/mine"""


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        own_process()
    parser = argparse.ArgumentParser(
        "python -m rbpasta_jax.main", description=__doc__, epilog=OVERRIDES, allow_abbrev=False
    )
    add_arguments(parser, config="demo")
    with messages_for_bad_input():
        train(*parser.parse_known_args(argv))


def add_arguments(parser: argparse.ArgumentParser, config: str) -> None:
    parser.add_argument(
        "--config", default=config, help="a file or a shipped name (default: %(default)s)"
    )
    parser.add_argument("--workdir", help="for the model and its results (default: runs/CONFIG)")


def train(arguments: argparse.Namespace, overrides: Sequence[str]) -> None:
    workdir = arguments.workdir or f"runs/{pathlib.Path(arguments.config).stem}"
    config = load_config(arguments.config, overrides)
    # Imported only now, so that a mistyped option is reported at once.
    from rbpasta_jax import cluster, run
    from rbpasta_jax.reporting.summary import facts_text, map_table

    run.start(config)
    metrics = run.train_and_evaluate(config, workdir)
    if cluster.is_writer():
        print(f"\n{facts_text(metrics)}\n\n{map_table(metrics)}")
        print(f"\nThe results and report.html are in {workdir}.")
        if metrics["synthetic"]:
            print(SYNTHETIC)


if __name__ == "__main__":
    main()
