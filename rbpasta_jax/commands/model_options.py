"""The options that choose a model, for `predict` and `export`."""

import argparse
from typing import TYPE_CHECKING, Any

from rbpasta_jax.pretrained.cpu import tune_cpu

if TYPE_CHECKING:
    from rbpasta_jax.answers.predictor import Predictor

_KEYS = ("find", "rules", "detector_size", "detector", "open_detector", "caption_model", "pose")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model").add_argument
    add("--workdir", help="a finished run or an exported model (default: the built-in one)")
    add(
        "--find",
        nargs="+",
        action="extend",
        default=[],
        metavar="PHRASE",
        help="such as 'ride horse'",
    )
    add("--rules", help="a rule table whose rows replace the built-in model's")
    add("--config", help="the file that registers the model's own pieces, if it has any")
    add("--detector-size", type=int, help="its short side (default: the model's)")
    add("--detector", help="a DETR's name or folder")
    add("--open-detector", help="an OWL-ViT's, for objects outside COCO")
    add("--caption-model", help="a SigLIP's")
    add("--pose", help="a ViTPose's, or '' for no poses")


def load_predictor(arguments: argparse.Namespace, **options: Any) -> "Predictor":
    tune_cpu()
    from rbpasta_jax.answers.predictor import Predictor
    from rbpasta_jax.configuration import load_config  # JAX loads after the quick checks
    from rbpasta_jax.data.folders import keep_compiled

    if arguments.config:
        load_config(arguments.config)
    keep_compiled()  # not in the run's own cache, which belongs to the machine that trained it
    return Predictor(
        arguments.workdir, **{key: getattr(arguments, key) for key in _KEYS}, **options
    )
