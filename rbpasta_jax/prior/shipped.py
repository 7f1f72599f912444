"""The files in the package: the scorer's weights, the layout prior, and vectors of phrases."""

import functools
import hashlib
import json
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Float

PATH = pathlib.Path(__file__).with_name("prior.safetensors")
SCORER = PATH.with_name("scorer.json")
CREDIT = (
    "Trained on the training annotations of HICO-DET (Chao et al., WACV 2018) and the part states"
    " of HAKE (Li et al., CVPR 2020). The phrase vectors are SigLIP's (Zhai et al., 2023)."
)
_PHRASES = "phrases"


def to_bytes(
    weights: Mapping[str, np.ndarray],
    phrases: Sequence[str],
    vectors: Float[np.ndarray, "phrases width"],
    fingerprint: str,
) -> bytes:
    about = {"format_version": 1, "credit": CREDIT, _PHRASES: phrases, "model": fingerprint}
    arrays = {**weights, _PHRASES: vectors.astype(np.float16)}
    return safetensors.numpy.save(arrays, {"about": json.dumps(about)})


def fingerprint() -> str:
    """Of the layout prior."""
    return hashlib.sha256(safetensors.numpy.save(layout_weights())).hexdigest()


def scorer(*, has_views: bool) -> dict[str, float]:
    """The weights that `rbpasta fit` wrote."""
    return json.loads(SCORER.read_bytes())["with_views" if has_views else "boxes_alone"]


def layout_weights() -> dict[str, np.ndarray]:
    return {
        name: own for name, own in safetensors.numpy.load_file(PATH).items() if name != _PHRASES
    }


@functools.cache
def phrase_vectors(fingerprint: str) -> dict[str, Float[np.ndarray, " width"]]:
    """Empty for any other model than the one that made them."""
    with safetensors.safe_open(PATH, "numpy") as file:
        about, vectors = json.loads(file.metadata()["about"]), file.get_tensor(_PHRASES)
    same = about["model"] == fingerprint
    return dict(zip(about[_PHRASES], vectors.astype(np.float32), strict=True)) if same else {}
