"""From a JPEG file to mean-pooled region features, beside transformers."""

import argparse
import pathlib
from typing import Any

import numpy as np

from benchmarks import peer
from tfds_hicodet import images

SIZES = {  # width, height
    "facebook/dinov2-small": (448, 336),
    "microsoft/resnet-50": (640, 480),
    "google/siglip2-base-patch16-224": (224, 224),
}
REGIONS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backbones", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--images", type=int, default=15)
    peer.add_dtype(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    paths = peer.photographs(arguments.data)[: arguments.images]
    results = {name: _measure(name, paths, arguments.dtype) for name in arguments.backbones}
    return {**results[arguments.backbones[0]], "dtype": arguments.dtype, "backbones": results}


def _measure(name: str, paths: list[pathlib.Path], dtype: str) -> dict[str, Any]:
    import jax  # not in the peer's process

    from rbpasta_jax.models.regions import mean_pool
    from rbpasta_jax.pretrained.backbones import load_backbone

    backbone = load_backbone(name, dtype=dtype, trainable=False)
    boxes = np.sort(np.random.default_rng(0).random((REGIONS, 2, 2), "f"), 1).reshape(-1, 4)
    describe = jax.jit(lambda backbone, image, boxes: mean_pool(backbone(image[None])[0], boxes))

    def ours(path: pathlib.Path) -> np.ndarray:
        image = images.decode(path.read_bytes(), size=SIZES[name])
        return np.asarray(describe(backbone, image, boxes))

    first = peer.timed(ours, paths[0]).seconds
    result = peer.time_beside(ours, paths, _transformers, name, backbone.stride)
    return {**result, "compile_seconds": first - peer.timed(ours, paths[0]).seconds}


def _transformers(name: str, stride: int) -> peer.Work:
    """Does no more than we do: no last stage, no pooling head, and our own decoder."""
    import torch
    import transformers

    width, height = SIZES[name]
    cells = (height // stride) * (width // stride)
    shares = torch.rand(REGIONS, cells)
    model = transformers.AutoModel.from_pretrained(name)
    if model.config.model_type == "siglip":
        model = model.vision_model
        model.use_head = False
    elif model.config.model_type == "resnet":
        del model.encoder.stages[-1]
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    def work(path: pathlib.Path) -> Any:
        image = images.decode(path.read_bytes(), size=SIZES[name]).copy()
        inputs = processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
        states = model(**inputs).last_hidden_state[0]
        return shares @ (states.flatten(1).T if states.ndim == 3 else states[-cells:])

    return work
