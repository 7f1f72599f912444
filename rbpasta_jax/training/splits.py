"""A prepared dataset's splits, as photographs for the Pipeline and records for the labels."""

import functools
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from rbpasta_jax import cluster
from rbpasta_jax.batching import prefetch
from rbpasta_jax.data.folders import data_dir
from rbpasta_jax.settings import Data
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.training.labels import unboxed_classes
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import Dataset, prepare
from tfds_hicodet.records import Record

DEMO = "demo"
_OPTIONS = ("images", "detections", "keypoints", "part_states", "numbering")
_BATCHES_AT_A_TIME = 32


def open_dataset(data: Data) -> Dataset:
    """The first process prepares it; the others then find it ready."""
    if not data.source:
        raise InputError("name the dataset with --config.data.source=FOLDER.")
    if "://" in data.dir + data.source:
        raise InputError("data.source and data.dir must be local or mounted folders.")
    overrides = {name: getattr(data, name) or None for name in _OPTIONS}

    def prepared() -> Dataset:
        source = data.source
        if source == DEMO:
            from rbpasta_jax.data.demo import write_demo

            source = data_dir(data) / "rbpasta" / DEMO
            write_demo(source)
        return prepare(source, data_dir(data), stored_pixels=data.stored_pixels, **overrides)

    dataset = prepared() if cluster.is_writer() else None
    cluster.wait_for_all("prepare")
    return dataset or prepared()


class Split:
    def __init__(self, dataset: Dataset, name: str, *more: str) -> None:
        """The photographs of the splits `more` follow those of `name`."""
        self.name, self._parts = name, [dataset.split(own) for own in (name, *more)]
        self.has_detections, self.has_poses = dataset.has_detections(name), dataset.has_poses(name)

    @functools.cached_property
    def records(self) -> list[Record]:
        return [record for part in self._parts for record, _ in part]

    @functools.cached_property
    def unboxed_classes(self) -> list[int]:
        """Those that its labels can only judge by answers without an object's box."""
        return unboxed_classes(record.pairs for record in self.records)

    def photograph(self, index: int) -> Photograph:
        for part in self._parts:
            if index < len(part):
                break
            index -= len(part)
        record, data = part[index]
        detections = record.detections if self.has_detections else None
        return Photograph(
            data, record.size, False, detections, record.poses if self.has_poses else None
        )

    def chunks(self, images: Sequence[int], doing: str) -> Iterator[dict[int, Photograph]]:
        """The photographs by their index, a few at a time and read ahead."""
        size, quiet = _BATCHES_AT_A_TIME * cluster.rows_at_a_time(), not cluster.is_writer()
        pieces = [images[start : start + size] for start in range(0, len(images), size)]
        title = f"{doing} ({self.name})"
        with tqdm(total=len(images), desc=title, unit="image", disable=quiet, delay=2) as progress:
            for chunk in prefetch(pieces, lambda piece: {i: self.photograph(i) for i in piece}):
                yield chunk
                progress.update(len(chunk))
