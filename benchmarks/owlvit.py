"""OWL-ViT from a JPEG file to scored boxes, beside transformers. Both embed the phrases once."""

import argparse
import pathlib
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import expit

from benchmarks import peer
from tfds_hicodet import images
from tfds_hicodet.boxes import iou

PHRASES = [f"a photo of a {name}" for name in ("person", "chair", "ball", "bag", "hat", "bottle")]
FOUND = 0.1  # the score from which a box is compared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--images", type=int, default=8)
    peer.add_dtype(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from rbpasta_jax.pretrained import compiling, owlvit  # not in the peer's process

    paths = peer.photographs(arguments.data)[: arguments.images]
    phrases = owlvit.embed_phrases(owlvit.NAME, PHRASES)
    apply = compiling.jit(lambda network, square: network(square[None]))

    def detector(dtype: str) -> peer.Work:
        network = owlvit.OwlVit(owlvit.NAME, dtype)

        def detect(path: pathlib.Path) -> tuple[np.ndarray, np.ndarray]:
            image = Image.fromarray(images.decode(path.read_bytes()))
            square = image.resize((network.side,) * 2, Image.Resampling.BICUBIC)
            boxes, vectors = (np.asarray(x)[0] for x in apply(network, np.asarray(square)))
            return boxes, expit(np.einsum("nw,pw->np", vectors, phrases).max(1))

        return detect

    ours = detector(arguments.dtype)
    result = {**peer.time_beside(ours, paths, _transformers, owlvit.NAME), "dtype": arguments.dtype}
    if arguments.dtype == "float32":
        return result
    (boxes, scores), (exact_boxes, exact_scores) = (
        map(np.concatenate, zip(*map(work, paths), strict=True))
        for work in (ours, detector("float32"))
    )
    found = exact_scores > FOUND
    return result | {
        "boxes_compared_with_float32": int(found.sum()),
        "least_iou": float(iou(boxes, exact_boxes)[found].min(initial=1)),
        "largest_score_change": float(np.abs(scores - exact_scores).max()),
    }


def _transformers(name: str) -> peer.Work:
    import transformers

    model = transformers.OwlViTForObjectDetection.from_pretrained(name)
    processor = transformers.AutoProcessor.from_pretrained(name)
    words = processor(text=PHRASES, return_tensors="pt")
    queries = model.owlvit.text_projection(model.owlvit.text_model(**words).pooler_output)[None]

    def work(path: pathlib.Path) -> Any:
        inputs = processor(images=images.decode(path.read_bytes()).copy(), return_tensors="pt")
        grid = model.image_embedder(inputs.pixel_values)[0]
        tokens = grid.flatten(1, 2)
        logits = model.class_predictor(tokens, queries)[0]
        return model.box_predictor(tokens, grid), logits.amax(-1).sigmoid()

    return work
