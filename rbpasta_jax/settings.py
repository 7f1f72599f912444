"""A configuration as frozen records, so that a module takes only its own.

configs/default.py explains each option.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Data(NamedTuple):
    source: str
    images: str
    dir: str
    cache_dir: str
    cache_features: bool
    table_gb: float
    workers: int
    detections: str
    keypoints: str
    numbering: str
    stored_pixels: bool
    part_states: str
    folds: int
    validation_share: float
    max_validation_images: int
    validation_fold: int
    pairs_per_verb: int
    unseen: str


class Detector(NamedTuple):
    kind: str
    name: str
    size: int
    open: str
    pose: str


class Candidates(NamedTuple):
    min_score: float
    min_person: float
    nms_iou: float
    max_people: int
    max_objects: int
    pose_iou: float


class Backbone(NamedTuple):
    kind: str
    name: str
    canvas: tuple[int, int]
    crop_stages: bool
    trainable: bool


class Heads(NamedTuple):
    part_width: int
    attention_width: int
    reasoner: str
    reasoner_width: int
    streams: tuple[str, ...]
    instance_width: int
    share_verbs: bool
    rivals: bool
    language: str
    feature_dropout: float
    dropout: float
    dtype: str


class Rules(NamedTuple):
    table: str
    borrow: bool
    ground: bool
    evidence: bool
    supervise: bool
    per_image: str
    shuffle: bool


class Train(NamedTuple):
    epochs: float
    min_steps: int
    steps: int | None
    pretrain_epochs: float
    pretrain_steps: int | None
    pretrain_dir: str
    batch_rows: int
    row_pairs: int
    accumulate: int
    losses: tuple[str, ...]
    negatives_per_positive: int
    soft_matches: bool
    corrects: bool
    detector_prior: bool
    pose_dropout: float
    mirror: bool
    optimizer: str
    learning_rate: float
    weight_decay: float
    weigh_rare_classes: bool
    log_every: int
    checkpoint_every: int
    validations: int
    profile: bool


class Fusion(NamedTuple):
    factors: tuple[str, ...]
    half_trust: float
    fit: bool
    fit_from: int
    calibrate: bool
    caption_model: str
    caption_temperature: float
    other_captions: bool
    external: str


class Cluster(NamedTuple):
    coordinator: str
    processes: int
    process_id: int
    detect: bool
    heartbeat_seconds: int
    model_axis: int
    cpu_devices: int


class Settings(NamedTuple):
    seed: int
    data: Data
    detector: Detector
    candidates: Candidates
    backbone: Backbone
    model: Heads
    rules: Rules
    train: Train
    fusion: Fusion
    cluster: Cluster

    @classmethod
    def of(cls, config: Any) -> "Settings":
        """From a ConfigDict, or the nested dictionaries of a stored one."""
        return _build(cls, dict(flatten(config)))

    def flat(self) -> dict[str, Any]:
        return dict(flatten(self.nested()))

    def nested(self) -> dict[str, Any]:
        return {k: v._asdict() if k != "seed" else v for k, v in self._asdict().items()}

    def changed(self, options: Mapping[str, Any]) -> "Settings":
        """`options` have dotted keys."""
        return _build(Settings, self.flat() | dict(options))


def flatten(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if hasattr(value, "items"):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", tuple(value) if isinstance(value, list) else value


def _build(kind: Any, flat: Mapping[str, Any], prefix: str = "") -> Any:
    return kind._make(
        _build(field, flat, f"{name}.") if hasattr(field, "_fields") else flat[prefix + name]
        for name, field in kind.__annotations__.items()
    )
