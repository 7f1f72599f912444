"""`rbpasta prior`: trains the layout prior that the package ships."""

import argparse

from tfds_hicodet import downloads, files, hico
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import hake
from tfds_hicodet.records import Pairs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--annotations", help="HAKE's instance-level file (default: download it)")
    parser.add_argument("--output", required=True, help="rbpasta_jax/prior/prior.safetensors")


def run(arguments: argparse.Namespace) -> None:
    path = arguments.annotations or downloads.fetch(hake.URL, hake.SHA256)
    files.check_outputs([arguments.output], [path])
    labels = read_annotations(path, split="train")
    if (
        labels.vocabulary.class_names != hico.vocabulary().class_names
        or not labels.pairs.has_states.any()
    ):
        raise InputError(f"{path} is not HICO-DET's training pairs with HAKE's part states.")

    from rbpasta_jax.configs.default import SIGLIP  # JAX loads after the quick checks
    from rbpasta_jax.pretrained import hub, siglip
    from rbpasta_jax.prior import phrases, shipped
    from rbpasta_jax.training.layout_fit import train_layout_prior

    nothing = Pairs(*(column[:0] for column in labels.pairs))
    weights = train_layout_prior((record.pairs, nothing) for record in labels.records)
    known = phrases.known_phrases()
    vectors, fingerprint = siglip.embed_phrases(SIGLIP, known), hub.weights_fingerprint(SIGLIP)
    files.write_atomically(arguments.output, shipped.to_bytes(weights, known, vectors, fingerprint))
    print(f"Wrote {arguments.output}")
