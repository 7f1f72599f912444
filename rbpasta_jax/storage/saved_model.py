"""A model as a folder of JSON and safetensors."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import cache_dir
from rbpasta_jax.earlier import migrations, recipes  # noqa: F401 (registers earlier factors)
from rbpasta_jax.models.activity2vec import WordVectors
from rbpasta_jax.models.network import (
    PRETRAINED,
    Network,
    backbone_fingerprint,
    load_encoder,
    new_heads,
)
from rbpasta_jax.models.weights import named_arrays, with_arrays
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.prior import shipped
from rbpasta_jax.scoring import untrained
from rbpasta_jax.scoring.fusion import Calibration
from rbpasta_jax.scoring.model import KNOWLEDGE, Model
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.views import OPTION as CAPTION_OPTION
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import write_atomically
from tfds_hicodet.vocabulary import Vocabulary

FORMAT_VERSION = 4
IN_WORKDIR = "model"
DESCRIPTION, WEIGHTS = "rbpasta.json", "weights.safetensors"
# The folder of an exported model's own copy of each network, and the option that it replaces.
COPIES = {
    "backbone": "backbone.name",
    "captions": "fusion.caption_model",
    "detector": "detector.name",
    "open_detector": "detector.open",
    "pose": "detector.pose",
}
_RULES = "rules"
_FITTED = ("backbone", "captions", "open_detector")  # the networks that stored arrays must fit


def save(model: Model, folder: epath.Path, recorded: Settings | None = None) -> None:
    """`recorded` are the settings to write, if they are not the model's own."""
    options = model.settings
    arrays = {_RULES: model.rules, **model.tables}
    if model.heads:
        arrays |= named_arrays(
            Network(model.heads, model.encoder if options.backbone.trainable else None)
        )
    data = safetensors.numpy.save(
        {name: np.asarray(own, order="C") for name, own in arrays.items()}
    )
    description = {
        "format_version": FORMAT_VERSION,
        "config": (recorded or options).nested(),
        "vocabulary": model.vocabulary.to_json(),
        "scorer": model.scorer,
        "fusion": model.fusion,
        "calibration": model.calibration and model.calibration._asdict(),
        "weights_sha256": hashlib.sha256(data).hexdigest(),
        **{f"{copy}_fingerprint": own for copy, own in _fingerprints(model).items()},
    }
    write_atomically(folder / WEIGHTS, data)
    write_atomically(folder / DESCRIPTION, json.dumps(description, indent=1).encode())


def load(workdir: epath.PathLike, changes: Mapping[str, Any] | None = None) -> Model:
    """From a run's workdir or an exported model. `changes` replace some of its options."""
    folders = (epath.Path(workdir).expanduser() / inner for inner in ("", IN_WORKDIR))
    if not (folder := next((own for own in folders if (own / DESCRIPTION).exists()), None)):
        raise InputError(
            f"{workdir} holds no trained model. Give a finished run or an exported model."
        )
    stored = migrations.read_record(
        folder / DESCRIPTION, FORMAT_VERSION, ("config", "vocabulary", "fusion")
    )
    try:
        description = migrations.description(stored)
        options = Settings.of(description["config"])
        vocabulary = Vocabulary.from_json(stored["vocabulary"])
        wanted = {copy: description[f"{copy}_fingerprint"] for copy in _FITTED}
        calibration = description["calibration"] and Calibration(**description["calibration"])
        checksum, scorer = description["weights_sha256"], description["scorer"]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / DESCRIPTION} is damaged, or lacks a key: {error}.") from None
    options = options.changed(
        {key: str(folder / c) for c, key in COPIES.items() if (folder / c).is_dir()}
    )
    options, arrays = options.changed(changes or {}), _read_arrays(folder / WEIGHTS, checksum)
    encoder = load_encoder(options.backbone, cluster.compute_dtype(options.model.dtype))
    trained = {
        name: arrays.pop(name) for name in list(arrays) if name.startswith(("heads.", "encoder."))
    }
    if _RULES not in arrays:
        raise InputError(f"{folder / WEIGHTS} lacks the rules: it belongs to another model.")
    model = Model(
        options,
        vocabulary,
        arrays.pop(_RULES),
        arrays,
        None,
        encoder,
        description["fusion"],
        calibration,
        scorer,
    )
    for copy, fingerprint in _fingerprints(model).items():
        if fingerprint != wanted[copy]:
            raise InputError(
                f"{options.flat()[COPIES[copy]]} no longer has the weights that {folder} was"
                f" trained on. Put the original ones in {folder / copy}."
            )
    if KNOWLEDGE in options.fusion.factors and not scorer:
        model = _with_scorer(model)
    return _with_network(model, trained, folder / WEIGHTS) if trained else model


def _with_scorer(model: Model) -> Model:
    """A model from before the scorer gets today's, beside all that it learned."""
    stored = migrations.phrase_vectors(model.settings, model.vocabulary, model.tables)
    embed = untrained.embedder(model.settings, cache_dir(), stored)
    layout = model.layout or shipped.layout_weights()
    new = untrained.informed_model(model.settings, model.vocabulary, model.rules, embed, layout)
    tables = {name: own for name, own in model.tables.items() if not name.endswith("captions")}
    return dataclasses.replace(
        model, tables={**new.tables, **tables}, scorer=new.scorer, calibration=new.calibration
    )


def _with_network(model: Model, arrays: Mapping[str, np.ndarray], path: epath.Path) -> Model:
    options, vocabulary, encoder = model.settings, model.vocabulary, model.encoder
    names = [f"heads.activity2vec.{kind}_words" for kind in ("state", "object")]
    words = WordVectors(*map(arrays.__getitem__, names)) if names[0] in arrays else None
    heads = new_heads(options, vocabulary, np.zeros(len(vocabulary.classes), int), encoder, words)
    network = Network(heads, encoder if options.backbone.trainable else None)
    if missing := named_arrays(network).keys() - arrays.keys():
        raise InputError(f"{path} lacks {min(missing)}: it belongs to another model.")
    network = with_arrays(network, arrays)
    return dataclasses.replace(model, heads=network.heads, encoder=network.encoder or encoder)


def _fingerprints(model: Model) -> dict[str, str]:
    backbone, captions = model.settings.backbone, model.settings.fusion.caption_model
    is_own = backbone.trainable and backbone.kind != PRETRAINED  # then all of it is stored here
    is_corrected = "open_correction" in model.tables
    return {
        "backbone": "" if is_own else backbone_fingerprint(backbone, model.encoder),
        "captions": captions and weights_fingerprint(model_folder(captions, option=CAPTION_OPTION)),
        "open_detector": weights_fingerprint(model.settings.detector.open) if is_corrected else "",
    }


def _read_arrays(path: epath.Path, checksum: str | None) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        if checksum not in (None, hashlib.sha256(data).hexdigest()):
            raise safetensors.SafetensorError("its checksum is wrong")
        return safetensors.numpy.load(data)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Copy or write it again.") from None
