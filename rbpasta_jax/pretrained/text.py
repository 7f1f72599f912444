"""What the text encoders share."""

import pathlib
from collections.abc import Callable

import jax
import numpy as np
import tokenizers

from tfds_hicodet.errors import InputError

TOKENIZER = "tokenizer.json"
_BATCH = 16


def load_tokenizer(folder: pathlib.Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{folder / TOKENIZER} is damaged ({error}). Fetch the model again."
        ) from error


def in_batches(encode: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    """The last batch wraps round, so that one shape is compiled."""
    count = len(arrays[0])
    size = min(_BATCH, count)
    batches = np.resize(np.arange(count), (-(-count // size), size))
    return np.concatenate([encode(*(array[rows] for array in arrays)) for rows in batches])[:count]
