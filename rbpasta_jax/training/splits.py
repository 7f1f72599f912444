"""A prepared split with what is derived from it once and cached: boxes, scenes and features."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import cache_dir, data_dir
from rbpasta_jax.data.layout import Regions
from rbpasta_jax.data.parts import BodyParts
from rbpasta_jax.data.scenes import Scene, build_scene
from rbpasta_jax.data.store import Store, content_key, outline
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference.captions import CaptionMatcher, Matches
from rbpasta_jax.inference.features import FeatureExtractor, Pixels
from rbpasta_jax.inference.interactions import Photograph
from rbpasta_jax.inference.perception import Perception
from rbpasta_jax.pretrained.hub import weights_fingerprint
from rbpasta_jax.training.selection import select
from tfds_hicodet import images
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import Dataset, prepare
from tfds_hicodet.records import NO_POSES, Detections, Pairs, Poses, Record

DEMO = "demo"
FeatureSource = Callable[[Sequence[int]], list[Regions]]
_BATCHES_AT_A_TIME = 16

log = logging.getLogger(__name__)


def open_dataset(data: ConfigDict) -> Dataset:
    """The first process prepares it; the others then find it ready."""
    if not data.source:
        raise InputError("name the dataset with --config.data.source=FOLDER.")
    if "://" in data.dir + data.source:
        raise InputError("data.source and data.dir must be local or mounted folders.")
    overrides = {name: data[name] or None for name in ("detections", "keypoints", "part_states")}

    def prepared() -> Dataset:
        source = data.source
        if source == DEMO:
            from rbpasta_jax.data.demo import write_demo

            source = data_dir(data) / "rbpasta" / DEMO
            write_demo(source)
        return prepare(source, data_dir(data), **overrides)

    dataset = prepared() if cluster.is_writer() else None
    cluster.wait_for_all("prepare")
    return dataset or prepared()


class _Entry(NamedTuple):
    """The labels are kept beside the scene so that reading them reads no pixels."""

    scene: Scene
    name: UInt8[np.ndarray, " characters"]
    pairs: Pairs
    known_objects: Int[np.ndarray, " known"]


_SCENE = outline(Scene, things=outline(Detections), parts=outline(BodyParts))
_ENTRY = outline(_Entry, scene=_SCENE, pairs=outline(Pairs))


class Split:
    def __init__(
        self, dataset: Dataset, name: str, config: ConfigDict, unseen: Sequence[int] = ()
    ) -> None:
        self.name, self.vocabulary, self._config = name, dataset.vocabulary, config
        self._examples = dataset.split(name)
        self.key = dataset.fingerprint(name)
        self.sources = {"boxes": "the dataset's detections", "poses": "the dataset's keypoints"}
        self._detections = self._poses = None
        perception = Perception(config, self.vocabulary)
        if not dataset.has_detections(name):
            self.sources["boxes"] = config.detector.name
            settings = [config.detector.size, config.candidates.min_score]
            self._detections = self._derive(
                "detections",
                outline(Detections),
                self._detect(perception),
                config.detector.name,
                settings,
            )
        if not dataset.has_poses(name):
            self.sources["poses"] = perception.pose_model or "none"
            if perception.pose_model:
                settings = config.candidates.to_dict()
                self._poses = self._derive(
                    "poses", outline(Poses), self._pose(perception), perception.pose_model, settings
                )
        self._shown: dict[int, np.ndarray] = {}
        if name == "train":
            labels = Truth.from_records((record for record, _ in self._examples), self.vocabulary)
            self.selection = select(labels, config.data, unseen, config.seed)
            self._shown = {i: self.selection.visible[i] for i in self.selection.training.tolist()}
        shown = [(image, rows.tolist()) for image, rows in self._shown.items()]
        self._entries = self._derive(
            "scenes", _ENTRY, self._build, None, [config.candidates.to_dict(), shown]
        )

        # One pass gathers what is needed of every image at once: a few numbers each.
        self.capacities, self.sizes = np.zeros((len(self), 3), int), np.zeros((len(self), 2))
        self.cut = np.zeros(2, int)
        self.has_states = False
        self.truth = Truth.from_records(self._survey(), self.vocabulary)
        self.names = self.truth.image_names
        if self.cut.any():
            log.info("The caps left out %d people and %d objects of the %s split.", *self.cut, name)

    def __len__(self) -> int:
        return len(self._examples)

    def scene(self, index: int) -> Scene:
        return self._entries[index].scene

    def labelled_scene(self, index: int) -> tuple[Scene, Pairs]:
        entry = self._entries[index]
        return entry.scene, entry.pairs

    def record(self, index: int) -> Record:
        return _as_record(self._entries[index])

    def pixels(self, index: int) -> Pixels:
        return lambda canvas: Photograph.from_array(
            images.decode(self._examples[int(index)][1])
        ).resized(canvas)

    def live_features(self, extractor: FeatureExtractor) -> FeatureSource:
        return lambda indices: extractor(
            list(map(self.scene, indices)), list(map(self.pixels, indices))
        )

    def cached_features(self, extractor: FeatureExtractor) -> FeatureSource:
        backbone = self._config.backbone
        settings = [backbone.canvas, backbone.crop_stages]
        compute = functools.partial(_in_pieces, self.live_features(extractor))
        store = self._store("features", outline(Regions), compute, backbone.name, settings)
        return lambda indices: [store[index] for index in indices]

    def cached_matches(self, matcher: CaptionMatcher, images: Sequence[int]) -> list[Matches]:
        def match(positions: Sequence[int]) -> list[Matches]:
            indices = [images[position] for position in positions]
            return matcher(list(map(self.scene, indices)), list(map(self.pixels, indices)))

        compute, model = functools.partial(_in_pieces, match), self._config.fusion.caption_model
        settings = [self.vocabulary.class_names, list(images)]
        store = self._store("captions", 0, compute, model, settings, len(images))
        return [store[position] for position in range(len(images))]

    def _store(
        self,
        kind: str,
        like: object,
        compute: Callable[[range], Iterable[object]],
        model: str | None,
        settings: object,
        size: int | None = None,
    ) -> Store:
        """`self.key` stands for the images, their boxes and everything derived before."""
        dtype = np.dtype(cluster.compute_dtype(self._config.model.dtype)).name
        network = model and [weights_fingerprint(model), dtype]
        key = content_key(parent=self.key, split=self.name, network=network, settings=settings)
        folder = cache_dir(self._config.data) / f"{kind}-{key}"
        return Store(
            folder, len(self) if size is None else size, like, compute, f"{self.name} {kind}"
        )

    def _derive(self, *arguments: Any) -> Store:
        store = self._store(*arguments)
        self.key = store.folder.name
        return store

    def _photograph(self, index: int) -> tuple[Record, UInt8[np.ndarray, "height width 3"]]:
        record, data = self._examples[index]
        return record, images.decode(data, size=record.size)

    def _detect(self, perception: Perception) -> Callable[[range], Iterable[Detections]]:
        return functools.partial(
            _in_pieces, lambda indices: perception.detect([self._photograph(i)[1] for i in indices])
        )

    def _pose(self, perception: Perception) -> Callable[[range], Iterable[Poses]]:
        def pose(index: int) -> Poses:
            record, pixels = self._photograph(index)
            return perception.pose(
                pixels, self._detections[index] if self._detections else record.detections
            )

        return functools.partial(map, pose)

    def _build(self, indices: range) -> Iterator[_Entry]:
        for index in indices:
            record, _ = self._examples[index]
            scene = build_scene(
                record.size,
                self._detections[index] if self._detections else record.detections,
                self._poses[index] if self._poses else record.poses,
                self.vocabulary,
                self._config.candidates,
                truth=Pairs(*(column[self._shown[index]] for column in record.pairs))
                if index in self._shown
                else None,
            )
            name = np.frombuffer(record.name.encode(), np.uint8)
            yield _Entry(scene, name, record.pairs, record.known_objects)

    def _survey(self) -> Iterator[Record]:
        for index in range(len(self)):
            entry = self._entries[index]
            people, things = entry.scene.people, len(entry.scene.things.scores)
            self.capacities[index] = people, things, people * (things - 1)
            self.sizes[index] = entry.scene.size
            self.cut += entry.scene.cut
            self.has_states |= bool(entry.pairs.has_states.any())
            yield _as_record(entry)


def _as_record(entry: _Entry) -> Record:
    width, height = entry.scene.size.astype(int).tolist()
    name = entry.name.tobytes().decode()
    return Record(
        name, (width, height), entry.pairs, entry.known_objects, entry.scene.things, NO_POSES
    )


def _in_pieces(compute: Callable[[Sequence[int]], Iterable[Any]], indices: range) -> Iterator[Any]:
    size = _BATCHES_AT_A_TIME * cluster.rows_at_a_time()
    for start in range(0, len(indices), size):
        yield from compute(indices[start : start + size])
