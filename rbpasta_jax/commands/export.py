"""`rbpasta export`: writes a model as a self-contained folder."""

import argparse
import pathlib

from rbpasta_jax.commands import model_options
from tfds_hicodet.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, type=pathlib.Path, help="a new or empty folder")
    model_options.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.workdir and arguments.find:
        raise InputError("a trained model is exported whole. Give --find to `rbpasta predict`.")
    model, output = model_options.load_predictor(arguments).model, arguments.output.expanduser()
    from rbpasta_jax.storage.export import export_model

    export_model(model, output)
    size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
    print(f"Wrote {size / 1e6:,.1f} MB to {output}. Give it to `rbpasta predict` as --workdir.")
