"""Brings what earlier releases stored to today's formats, one step for each version.

Nothing else knows of the earlier formats.
"""

import contextlib
import inspect
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int

from rbpasta_jax import cluster, register
from rbpasta_jax.configs import default
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.pretrained.text import TOKENIZER
from rbpasta_jax.prior import phrases
from rbpasta_jax.settings import Settings, flatten
from tfds_hicodet.content import content_key
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import parse_json
from tfds_hicodet.vocabulary import Vocabulary

# The options that each format added, set so that they do what was done before it.
_ADDED: dict[int, dict[str, Any]] = {
    2: {"train.soft_matches": False, "train.detector_prior": False},
    3: {
        "detector.kind": "detr",
        "detector.open": "",
        "backbone.kind": "pretrained",
        "rules.borrow": False,
        "rules.ground": False,
        "fusion.half_trust": 0.0,
        "fusion.fit_from": 0,
        "fusion.calibrate": False,
        "fusion.caption_temperature": 3.0,
        "fusion.other_captions": False,
        "train.losses": ["classes", "interactiveness", "attention", "states"],
        "fusion.factors": [
            *("parts", "instance", "interactiveness", "evidence", "caption"),
            *("person_score", "object_score", "share", "verb_share"),
        ],
    },
    4: {"data.images": "", "data.folds": 0, "candidates.min_person": 0.0, "train.corrects": False},
}
_RETUNED = (  # where the recipes have had other values
    *("model.part_width", "model.attention_width", "model.rivals", "train.learning_rate"),
    *("rules.evidence", "rules.supervise", "rules.borrow", "train.losses", "train.detector_prior"),
    *("train.soft_matches", "train.negatives_per_positive"),
)
# The scorer took the place of these factors of format 3, and of the ones that went with them.
_REPLACED = {"layout", "contact", "prominence", "verb_caption", "joint_verbs", "rival_verbs"}
_WITH_THEM = {"person_score", "object_score", "caption", "share", "verb_share"}
_PRIOR_OF_FORMAT_3 = (
    "1fcf28d96bd5e9f4dcd8bd002b7c5db98c657bea2bc03d860b717478d54b473b"  # as a whole file
)
_UNRECORDED = (  # by run.json before format 4, so a run that goes on is trusted with them
    *("registered ", "precision", "language model"),
    *("fusion.", "rules.ground", "caption model"),
)
_FIRST_SIGLIP = "google/siglip-base-patch16-224"
_UNUSED_BY_A_MODEL = {
    "data.table_gb": 0,
    "data.workers": 0,
    "data.numbering": "",
    "data.stored_pixels": False,
}

log = logging.getLogger(__name__)


def read_record(path: epath.Path, latest: int, keys: Sequence[str]) -> dict[str, Any]:
    """A JSON file of ours, which must have a known version and these keys."""
    record = parse_json(path.read_bytes(), path)
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > latest:
        raise InputError(f"{path} was written by a later version. Upgrade rbpasta-jax.")
    for key in keys if isinstance(version, int) else ["format_version"]:
        if not isinstance(version, int) or key not in record:
            raise InputError(f"{path} lacks {key!r}: it is damaged, or another program's.")
    return record


def description(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a saved model."""
    version, options = stored["format_version"], dict(flatten(stored["config"]))
    if version < 2:
        options = _ADDED[2] | options | {"fusion.caption_model": ""}
        stored = stored | {"captions_fingerprint": ""}
    if version < 3:
        options = _UNUSED_BY_A_MODEL | _ADDED[3] | options
        fusion = dict(stored["fusion"])
        if not options["fusion.caption_model"]:
            fusion.pop("caption", None)
        stored = stored | {"fusion": fusion, "weights_sha256": None, "calibration": None}
        stored["open_detector_fingerprint"] = ""
        if options["model.dtype"] == "auto":  # which then meant float32 on every CPU
            options["model.dtype"] = "float32"
    if version < 4:
        options, stored = _ADDED[4] | options, stored | {"scorer": None}
    if version < 4 and _REPLACED.intersection(factors := options["fusion.factors"]):
        gone = _REPLACED | _WITH_THEM
        options["fusion.factors"] = ("knowledge", *(name for name in factors if name not in gone))
        options["candidates.min_person"] = default.get_config().candidates.min_person
        weights = {name: own for name, own in (stored["fusion"] or {}).items() if name not in gone}
        stored |= {"fusion": weights | {"knowledge": 1} if weights else None, "calibration": None}
    return stored | {"config": options}


def lacks_tokenizer(settings: Settings) -> bool:
    """As the copy of SigLIP does in an export of format 3, which then cannot read new phrases."""
    folder = epath.Path(name := settings.fusion.caption_model).expanduser()
    return bool(name) and folder.is_dir() and not (folder / TOKENIZER).exists()


def phrase_vectors(
    settings: Settings, vocabulary: Vocabulary, tables: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Without a tokenizer, the stored captions stand for their classes' other wordings."""
    if "captions" not in tables or not lacks_tokenizer(settings):
        return {}
    names, captions = vocabulary.class_names, tables["captions"]
    wordings = (
        [phrases.thing_phrase(thing) for _, thing in names],
        [phrases.verb_phrase(verb) for verb, _ in names],
        phrases.sentences_of(names),
        phrases.captions_of(names),
    )
    unused = dict.fromkeys(map(phrases.thing_phrase, vocabulary.objects), captions[0])
    return unused | {text: own for row in wordings for text, own in zip(row, captions, strict=True)}


def as_started(settings: Settings, stored: dict[str, Any] | None) -> Settings:
    """A run of an earlier release goes on with the recipe that it began with."""
    options, given = _added_since(stored), settings.flat()
    if stored and options:
        today = dict(flatten(default.get_config()))
        options |= {
            key: stored[key] for key in _RETUNED if key in stored and given[key] == today[key]
        }
        is_early = stored["format_version"] < 3
        if not is_early and not stored.get("prior"):  # `default` and `demo` had no scorer's factors
            options |= _without_scorer(given, today)
        if is_early and settings.fusion.caption_model == default.SIGLIP:
            options["fusion.caption_model"] = _FIRST_SIGLIP
        if is_early and settings.model.dtype == "auto" and not cluster.on_accelerator():
            options["model.dtype"] = "float32"
    changed = settings.changed(dict(flatten(options)))
    if differing := [key for key, value in changed.flat().items() if given[key] != value]:
        log.info("The run is from an earlier release, and keeps its %s.", ", ".join(differing))
    return changed


def _without_scorer(given: Mapping[str, Any], today: Mapping[str, Any]) -> dict[str, Any]:
    """Format 3 did not record the factors. A user's own follow ours."""
    ours = today["fusion.factors"]
    if given["fusion.factors"][: len(ours)] != ours:
        return {}
    factors = [*_ADDED[3]["fusion.factors"], *given["fusion.factors"][len(ours) :]]
    options = {"fusion.factors": factors, "fusion.half_trust": 0.0, "rules.ground": False}
    is_default = given["fusion.caption_model"] == today["fusion.caption_model"]
    return options | ({"fusion.caption_model": ""} if is_default else {})


def counts_for_scarcity(
    counts: Int[np.ndarray, " classes"], vocabulary: Vocabulary, stored: dict[str, Any] | None
) -> Int[np.ndarray, " classes"]:
    """Before format 3, a class that shared its verb's output counted the verb's examples."""
    if not (stored and stored["format_version"] < 3 and stored.get("model.share_verbs")):
        return counts
    verbs = np.array(vocabulary.classes)[:, 0]
    return np.bincount(verbs, counts)[verbs].astype(int)


def pose_model(stored: dict[str, Any] | None, settings: Settings, dataset: Dataset) -> str | None:
    """The one that a run settled on: "" for none, and None if it has not had to."""
    if not stored or stored["format_version"] >= 3 or dataset.has_poses("train"):
        return stored.get("pose model") if stored else None
    without = _chained_keys(settings.changed({"detector.pose": ""}), dataset)
    return "" if stored.get("training data") in without else settings.detector.pose


def identity(
    stored: dict[str, Any] | None, today: dict[str, Any], settings: Settings, dataset: Dataset
) -> dict[str, Any] | None:
    """Of a run, as it would be recorded today."""
    if not stored or stored["format_version"] >= 4:
        return stored
    upgraded = _added_since(stored) | {k: v for k, v in today.items() if k.startswith(_UNRECORDED)}
    upgraded |= stored | {"format_version": 4}
    if stored["format_version"] < 3:  # one hash stood for the data, the detector and the poses
        same = {key: today[key] for key in ("training data", "detector", "poses", "prior")}
        is_same = stored.get("training data") in _chained_keys(settings, dataset)
        return upgraded | (same if is_same else dict.fromkeys(same)) | {"pose model": None}
    if stored.get("prior") == _PRIOR_OF_FORMAT_3:  # today's holds the same layouts
        upgraded["prior"] = today.get("prior")
    piece = register.detector[settings.detector.kind]
    if piece.code and stored.get("detector"):  # which began with its definition, not a hash
        definition = settings.detector.kind
        with contextlib.suppress(OSError, TypeError):
            definition = inspect.getsource(piece.make)
        if stored["detector"][0] == definition:
            upgraded["detector"] = [piece.code, *stored["detector"][1:]]
    return upgraded


def with_pieces(stored: dict[str, Any], today: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier run.json gains the user's pieces as they are now, so that later edits are seen.

    It keeps its version, which tells the recipe that the run began with.
    """
    pieces = {key: value for key, value in today.items() if key.startswith("registered ")}
    return stored | {key: value for key, value in pieces.items() if key not in stored}


def _added_since(stored: dict[str, Any] | None) -> dict[str, Any]:
    later = [
        own for version, own in _ADDED.items() if stored and version > stored["format_version"]
    ]
    return dict(itertools.chain.from_iterable(own.items() for own in later))


def _chained_keys(settings: Settings, dataset: Dataset) -> list[str]:
    return [_chained_key(settings, dataset, dtype) for dtype in ("float32", "bfloat16")]


def _chained_key(settings: Settings, dataset: Dataset, dtype: str) -> str:
    detector, candidates = settings.detector, settings.candidates._asdict()
    del candidates["min_person"]  # which came later
    steps: list[tuple[str, str | None, Any]] = []
    if not dataset.has_detections("train"):
        steps.append(("detections", detector.name, [detector.size, candidates["min_score"]]))
    if not dataset.has_poses("train") and detector.pose:
        steps.append(("poses", detector.pose, candidates))
    key = dataset.fingerprint("train")
    for kind, model, options in [*steps, ("scenes", None, candidates)]:
        network = model and [weights_fingerprint(model), dtype]
        key = f"{kind}-{content_key(parent=key, split='train', network=network, settings=options)}"
    return key
