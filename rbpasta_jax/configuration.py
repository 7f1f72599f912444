"""Reads `--config` and its `--config.key=value` overrides, and checks the result."""

import ast
import difflib
import pathlib
import runpy
from collections.abc import Sequence

from ml_collections import ConfigDict

from rbpasta_jax.settings import flatten
from tfds_hicodet.errors import InputError

SHIPPED = pathlib.Path(__file__).parent / "configs"

_CHOICES = {
    "model.streams": ("person", "object", "spatial", "joint"),
    "model.dtype": ("auto", "float32", "bfloat16"),
    "train.optimizer": ("adamw", "sgd"),
}
# Every other number may be zero, and none may be negative.
_POSITIVE = (
    "part_width",
    "attention_width",
    "reasoner_width",
    "instance_width",
    "_every",
    "_rows",
    "row_pairs",
    "accumulate",
    "max_people",
    "canvas",
    "size",
    "processes",
    "model_axis",
    "heartbeat_seconds",
)
_BELOW_ONE = ("dropout", "_iou", "_share", "min_score", "min_person")


def load_config(file_or_name: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """`overrides` are command-line words: `--config.key=value`, or the key and then the value."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("[a-z]*.py"))}
    path = shipped.get(file_or_name, pathlib.Path(file_or_name))
    if not path.is_file():
        raise InputError(f"the config {path} is neither a file nor one of {', '.join(shipped)}.")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except (AttributeError, KeyError, SyntaxError, TypeError) as error:
        raise InputError(f"{path} needs a get_config() that sets known keys: {error}") from error
    words = iter(overrides)
    for word in words:
        key, has_value, text = word.partition("=")
        if not key.startswith("--config."):
            raise InputError(f"unknown argument {word}. Set options as --config.KEY=VALUE.")
        _override(config, key.removeprefix("--config."), text if has_value else next(words, ""))
    _check(config)
    return config


def _override(config: ConfigDict, key: str, text: str) -> None:
    current = dict(flatten(config))
    if key not in current:
        nearest = difflib.get_close_matches(key, current, n=1, cutoff=0)[0]
        raise InputError(f"unknown config key {key}. Did you mean {nearest}?")
    try:
        spelt = text.capitalize() if text.lower() in ("true", "false", "none") else text
        value = text if isinstance(current[key], str) else ast.literal_eval(spelt)
        if value is None and not key.endswith(".steps") and not key.endswith("_steps"):
            raise TypeError
        config.update_from_flattened_dict({key: value})
    except (SyntaxError, TypeError, ValueError):
        example = 100 if current[key] is None else current[key]
        raise InputError(f"{key} cannot be {text!r}. It takes a value like {example!r}.") from None


def _check(config: ConfigDict) -> None:
    if config.data.folds == 1:
        raise InputError("data.folds cannot be 1. Give 2 or more, or 0 for no cross-validation.")
    for key, setting in flatten(config):
        for value in setting if isinstance(setting, tuple) else (setting,):
            if key in _CHOICES and value not in _CHOICES[key]:
                raise InputError(
                    f"{key} cannot be {value!r}. Choose from {', '.join(_CHOICES[key])}."
                )
            if isinstance(value, int | float):
                if value < 0 or (value == 0 and key.endswith(_POSITIVE)):
                    raise InputError(f"{key} cannot be {value}. It must be positive.")
                if value >= 1 and key.endswith(_BELOW_ONE):
                    raise InputError(f"{key} cannot be {value}. It must be below 1.")
