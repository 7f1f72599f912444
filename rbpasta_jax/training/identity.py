"""The one record of all that decides a run's result. Resuming, studies and reuse compare it."""

import dataclasses
import enum
import functools
import hashlib
import pathlib
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
from jaxtyping import Float

import rbpasta_jax
import tfds_hicodet
from rbpasta_jax import cluster, register
from rbpasta_jax.models.network import backbone_fingerprint
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.prior import shipped
from rbpasta_jax.scoring.pipeline import Pipeline
from tfds_hicodet.content import content_key
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.files import read_bytes

Entries = dict[str, Any]  # as JSON. A refusal reads "its KEY differs".


class Step(enum.IntEnum):
    """What a run makes, in order. Each depends on all that the earlier ones depend on."""

    SCENES = enum.auto()  # the training images' candidates and their features
    ROWS = enum.auto()  # with their targets, as long as no rule reaches them
    FIRST_STAGE = enum.auto()
    WEIGHTS = enum.auto()
    RESULTS = enum.auto()


POSE_MODEL, PRECISION = "pose model", "precision"
MAY_CHANGE = (POSE_MODEL, PRECISION)  # recorded, but a run may go on with others

# The first step that an option, or a group of them, shapes. One that is not listed shapes all.
_SHAPES: dict[str, Step | None] = {
    "train": Step.ROWS,
    "seed": Step.FIRST_STAGE,
    "model": Step.FIRST_STAGE,
    "rules": Step.WEIGHTS,
    "rules.ground": Step.RESULTS,
    "fusion": Step.RESULTS,
    "detector": Step.RESULTS,  # training knows the detector by content, if it runs at all
    # These are compared by content, not by name or path.
    **dict.fromkeys(
        ("data.source", "data.images", "data.detections", "data.keypoints", "data.part_states")
    ),
    **dict.fromkeys(("data.numbering", "data.stored_pixels", "backbone.name", "model.dtype")),
    **dict.fromkeys(("rules.table", "rules.per_image", "fusion.caption_model", "fusion.external")),
    # These change only where or how fast a run happens.
    **dict.fromkeys(("cluster", "data.dir", "data.cache_dir", "data.cache_features")),
    **dict.fromkeys(("data.table_gb", "data.workers", "train.pretrain_dir", "train.accumulate")),
    **dict.fromkeys(("train.log_every", "train.checkpoint_every", "train.validations")),
    "train.profile": None,
}


@dataclasses.dataclass(frozen=True)
class Identity:
    """Each step's files are hashed once, and only if that step is asked for."""

    untrained: Pipeline
    dataset: Dataset
    trained_on: Sequence[str]  # its splits
    unseen: Sequence[int]
    image_rules: Mapping[tuple[str, int], Float[np.ndarray, " parts"]]
    _known: dict[Step, Entries] = dataclasses.field(default_factory=dict, init=False)

    def up_to(self, last: Step) -> Entries:
        entries: Entries = {}
        for step in (step for step in Step if step <= last):
            if step not in self._known:
                self._known[step] = self._options(step) | self._contents(step)
            entries |= self._known[step]
        return entries

    def key(self, last: Step) -> str:
        return content_key(**self.up_to(last))

    def name(self, last: Step) -> str:
        """Of a study's folder. Its runs are compared, so they must all come from the same code."""
        settings = self.untrained.model.settings
        key = content_key(run=self.key(last), package=package_fingerprint())
        return f"cut{settings.data.pairs_per_verb}-seed{settings.seed}-{key[:10]}"

    def _options(self, step: Step) -> Entries:
        settings = self.untrained.model.settings
        # In a few-shot run the seed also draws the examples.
        shapes = _SHAPES | ({"seed": Step.SCENES} if settings.data.pairs_per_verb else {})
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in settings.flat().items()
            if shapes.get(key, shapes.get(key.partition(".")[0], Step.SCENES)) == step
        }

    def _contents(self, step: Step) -> Entries:
        model, dataset = self.untrained.model, self.dataset
        settings = model.settings
        match step:
            case Step.SCENES:
                has_poses = dataset.has_poses("train") and dataset.has_poses("test")
                return {
                    "vocabulary": content_key(**model.vocabulary.to_json()),
                    "training data": "".join(map(dataset.fingerprint, self.trained_on)),
                    "withheld classes": sorted(map(int, self.unseen)),
                    **self._boxes_and_poses("train"),
                    POSE_MODEL: None if has_poses else settings.detector.pose,
                    PRECISION: np.dtype(cluster.compute_dtype(settings.model.dtype)).name,
                    "backbone": backbone_fingerprint(settings.backbone, model.encoder),
                    **_own_pieces(register.backbone, [settings.backbone.kind]),
                }
            case Step.ROWS:
                return {"prior": shipped.fingerprint() if model.layout else ""}
            case Step.FIRST_STAGE:
                language = settings.model.language if model.vocabulary.part_states else ""
                return {
                    "language model": language and weights_fingerprint(language),
                    **_own_pieces(register.reasoner, [settings.model.reasoner]),
                    **_own_pieces(register.loss, settings.train.losses),
                }
            case Step.WEIGHTS:
                rules = sorted((*key, rule.tolist()) for key, rule in self.image_rules.items())
                return {
                    "rule table": content_key(table=model.rules.tolist()),
                    "table of per-image rules": content_key(rules=rules),
                    **(self._scorer() if settings.train.corrects else {}),
                }
            case Step.RESULTS:
                path = settings.fusion.external
                return {
                    "test data": dataset.fingerprint("test"),
                    "test boxes and poses": self._boxes_and_poses("test"),
                    "external predictions": path and hashlib.sha256(read_bytes(path)).hexdigest(),
                    "package": package_fingerprint(),
                    **self._scorer(),
                    **_own_pieces(register.factor, settings.fusion.factors),
                }

    def _scorer(self) -> Entries:
        """Where the heads correct it, it shapes them."""
        model = self.untrained.model
        name = model.settings.fusion.caption_model
        return {
            "caption model": name and weights_fingerprint(name),
            "scorer": content_key(weights=model.scorer),
            "rules.ground": model.settings.rules.ground,
            "fusion.half_trust": model.settings.fusion.half_trust,
        }

    def _boxes_and_poses(self, split: str) -> Entries:
        options, finder = self.untrained.model.settings.detector, self.untrained.finder
        pose = "" if self.dataset.has_poses(split) else options.pose
        entries: Entries = {"detector": "", "poses": pose and weights_fingerprint(pose)}
        if self.dataset.has_detections(split):
            return entries
        weights = [weights_fingerprint(options.open)] if finder.needs_open_detector() else []
        own = _own_pieces(register.detector, [options.kind], options.name)
        return own | entries | {"detector": finder.closed.identity() + weights}


def _own_pieces(registry: register.Registry, names: Sequence[str], *given: str) -> Entries:
    """The built-in ones are left out, or no run could go on after an upgrade."""
    return {
        f"registered {registry.kind} {name!r}": [piece.code, piece.weight, *given]
        for name in names
        if (piece := registry[name]).code
    }


@functools.cache
def package_fingerprint() -> str:
    """The version alone would miss an edit to a checkout."""
    try:
        digest = hashlib.sha256(metadata.version("rbpasta-jax").encode())
    except metadata.PackageNotFoundError:
        digest = hashlib.sha256()
    for package in rbpasta_jax, tfds_hicodet:
        for path in sorted(pathlib.Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".csv", ".json", ".txt", ".safetensors") and path.is_file():
                digest.update(path.read_bytes())
    return digest.hexdigest()
