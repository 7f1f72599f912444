"""Prepares the data if need be, trains or resumes, and evaluates.

Any option of configs/default.py can be set as --config.KEY=VALUE.
"""

import argparse
import pathlib
from collections.abc import Sequence

from rbpasta_jax.cli import messages_for_bad_input, own_process
from rbpasta_jax.configuration import load_config

SYNTHETIC = """
These figures are for SYNTHETIC drawings. They show that the pipeline works, and nothing about
real photographs. To train on HICO-DET or on your own dataset:

    python -m rbpasta_jax.main --config=fast --workdir=runs/fast --config.data.source=FOLDER"""


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        own_process()
    parser = argparse.ArgumentParser(
        "python -m rbpasta_jax.main", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--config", default="demo", help="a file or a shipped name (default: demo)")
    parser.add_argument("--workdir", help="for checkpoints and results (default: runs/CONFIG)")
    arguments, overrides = parser.parse_known_args(argv)
    workdir = arguments.workdir or f"runs/{pathlib.Path(arguments.config).stem}"
    with messages_for_bad_input():
        config = load_config(arguments.config, overrides)
        # Imported only now, so that a mistyped option is reported at once.
        from rbpasta_jax import cluster, run
        from rbpasta_jax.reporting.summary import facts_text, map_table

        run.start(config)
        metrics = run.train_and_evaluate(config, workdir)
    if cluster.is_writer():
        print(f"\n{map_table(metrics)}\n\nThe results and report.html are in {workdir}.")
        if metrics["synthetic"]:
            print(SYNTHETIC)
        print(f"\n{facts_text(metrics)}")


if __name__ == "__main__":
    main()
