"""A trained model as a folder of JSON and safetensors."""

import dataclasses
import json
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from jaxtyping import Float
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.models.activity2vec import WordVectors
from rbpasta_jax.models.gate import RuleGate
from rbpasta_jax.models.network import Network, load_encoder, new_network
from rbpasta_jax.models.pastanet import PaStaNet
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.models.weights import named_arrays, with_arrays
from rbpasta_jax.pretrained.hub import weights_fingerprint
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import parse_json, write_atomically
from tfds_hicodet.vocabulary import Vocabulary

FORMAT_VERSION = 2
IN_WORKDIR = "model"
DESCRIPTION, WEIGHTS = "rbpasta.json", "weights.safetensors"
# The folder of an exported model's own copy of each network, and the option that it replaces.
COPIES = {
    "backbone": "backbone.name",
    "captions": "fusion.caption_model",
    "detector": "detector.name",
    "pose": "detector.pose",
}
_RULES, _CAPTIONS = "rules", "captions"


def find_model(folder: epath.PathLike) -> epath.Path:
    """`folder` is a run's workdir or an exported model."""
    for candidate in (epath.Path(folder), epath.Path(folder) / IN_WORKDIR):
        if (candidate / DESCRIPTION).exists():
            return candidate
    raise InputError(f"{folder} holds no trained model. Give a finished run or an exported model.")


def read_description(folder: epath.Path) -> dict[str, Any]:
    """In today's format, whichever release wrote it."""
    description = parse_json((folder / DESCRIPTION).read_bytes(), folder / DESCRIPTION)
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a later version. Upgrade rbpasta-jax.")
    if description["format_version"] == 1:
        description["config"]["fusion"]["caption_model"] = ""
        description |= {"format_version": 2, "captions_fingerprint": ""}
    return description


def _fingerprints(config: ConfigDict) -> dict[str, str]:
    """Of the networks that the stored arrays fit, and no others."""
    sources = {copy: config[COPIES[copy]] for copy in ("backbone", "captions")}
    return {copy: source and weights_fingerprint(source) for copy, source in sources.items()}


@dataclasses.dataclass(frozen=True)
class SavedModel:
    config: ConfigDict
    vocabulary: Vocabulary
    heads: PaStaNet
    encoder: RegionEncoder
    gate: RuleGate
    fusion: dict[str, float]
    caption_vectors: Float[np.ndarray, "classes width"] | None

    def save(self, folder: epath.Path) -> None:
        network = Network(self.heads, self.encoder if self.config.backbone.trainable else None)
        arrays = {**named_arrays(network), _RULES: self.gate.table}
        if self.caption_vectors is not None:
            arrays[_CAPTIONS] = self.caption_vectors
        description = {
            "format_version": FORMAT_VERSION,
            "config": self.config.to_dict(),
            "vocabulary": self.vocabulary.to_json(),
            "fusion": self.fusion,
            **{f"{copy}_fingerprint": own for copy, own in _fingerprints(self.config).items()},
        }
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_atomically(folder / WEIGHTS, safetensors.numpy.save(arrays))
        write_atomically(folder / DESCRIPTION, json.dumps(description, indent=1).encode())

    @classmethod
    def load(cls, workdir: epath.PathLike) -> Self:
        folder = find_model(workdir)
        description = read_description(folder)
        config = ConfigDict(description["config"])
        for copy, key in COPIES.items():
            if (folder / copy).is_dir():
                config.update_from_flattened_dict({key: str(folder / copy)})
        for copy, fingerprint in _fingerprints(config).items():
            if fingerprint != description[f"{copy}_fingerprint"]:
                raise InputError(
                    f"{config[COPIES[copy]]} no longer has the weights that {folder} was trained"
                    f" on. Put the original ones in {folder / copy}."
                )
        try:
            arrays = safetensors.numpy.load((folder / WEIGHTS).read_bytes())
        except safetensors.SafetensorError as error:
            raise InputError(f"{folder / WEIGHTS} is damaged ({error}). Write it again.") from None

        vocabulary = Vocabulary.from_json(description["vocabulary"])
        dtype = cluster.compute_dtype(config.model.dtype)
        encoder = load_encoder(config.backbone, dtype)
        names = [f"heads.activity2vec.{kind}_words" for kind in ("state", "object")]
        words = WordVectors(*map(arrays.__getitem__, names)) if names[0] in arrays else None
        network = new_network(
            config, vocabulary, np.zeros(len(vocabulary.classes), int), encoder, words, dtype
        )
        if missing := named_arrays(network).keys() - arrays.keys():
            raise InputError(
                f"{folder / WEIGHTS} lacks {min(missing)}: it belongs to another model."
            )
        network = with_arrays(network, arrays)
        gate = RuleGate(arrays[_RULES], vocabulary, evidence=config.rules.evidence)
        encoder = network.encoder or encoder
        weights, captions = description["fusion"], arrays.get(_CAPTIONS)
        return cls(config, vocabulary, network.heads, encoder, gate, weights, captions)
