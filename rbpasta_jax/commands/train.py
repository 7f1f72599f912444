"""`rbpasta train`: the main job, with our best recipe as its default."""

import argparse

from rbpasta_jax import main


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a folder for each phrase, labels with boxes, or HICO-DET")
    parser.add_argument("--images", help="the labelled photographs, if they lie elsewhere")
    main.add_arguments(parser, config="fast")
    parser.epilog = main.OVERRIDES
    parser.set_defaults(overrides=[])


def run(arguments: argparse.Namespace) -> None:
    own = [f"--config.data.source={arguments.source}"]
    own += [f"--config.data.images={arguments.images}"] * bool(arguments.images)
    main.train(arguments, [*own, *arguments.overrides])
