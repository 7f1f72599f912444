"""`rbpasta export`: writes a trained model as a self-contained folder."""

import argparse
import pathlib

from rbpasta_jax.configuration import load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, help="a finished run")
    parser.add_argument("--output", required=True, type=pathlib.Path, help="a new or empty folder")
    parser.add_argument("--config", help="the file that registers the model's own pieces, if any")


def run(arguments: argparse.Namespace) -> None:
    from rbpasta_jax.inference import saved_model
    from rbpasta_jax.inference.export import export_model

    if arguments.config:
        load_config(arguments.config)
    output = arguments.output.expanduser()
    export_model(saved_model.load(arguments.workdir), output)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    print(f"Wrote {size / 1e6:,.1f} MB to {output}. Give it to `rbpasta predict` as --workdir.")
