"""What the text encoders share."""

import pathlib
from collections.abc import Callable

import jax
import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers
from tqdm import tqdm

from tfds_hicodet.errors import InputError

TOKENIZER = "tokenizer.json"
CLIP_FILES = ("vocab.json", "merges.txt")
_CLIP_WORD = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_BATCH = 16


def load_tokenizer(folder: pathlib.Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{folder / TOKENIZER} is damaged ({error}). Fetch the model again."
        ) from error


def load_clip_tokenizer(folder: pathlib.Path) -> tokenizers.Tokenizer:
    """OWL-ViT is published without a tokenizer.json."""
    first, last = "<|startoftext|>", "<|endoftext|>"
    paths = [str(folder / name) for name in CLIP_FILES]
    try:
        model = tokenizers.models.BPE.from_file(*paths, unk_token=last, end_of_word_suffix="</w>")
        ends = tokenizers.processors.TemplateProcessing(
            f"{first} $A {last}", special_tokens=[(t, model.token_to_id(t)) for t in (first, last)]
        )
    except Exception as error:  # the library raises nothing narrower
        raise InputError(
            f"{' or '.join(paths)} is damaged ({error}). Fetch the model again."
        ) from error
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_CLIP_WORD), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.post_processor = ends
    return tokenizer


def in_batches(encode: Callable[..., jax.Array], *arrays: np.ndarray) -> np.ndarray:
    """The last batch wraps round, so that one shape is compiled."""
    count = len(arrays[0])
    size = min(_BATCH, count)
    batches = np.resize(np.arange(count), (-(-count // size), size))
    shown = tqdm(batches, "reading phrases", leave=False, disable=None, unit_scale=size, delay=3)
    return np.concatenate([np.asarray(encode(*(own[r] for own in arrays))) for r in shown])[:count]
