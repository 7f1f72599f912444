"""Reads a prepared dataset."""

import contextlib
import itertools
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

from tfds_hicodet import examples, files
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Record
from tfds_hicodet.sources import SPLITS
from tfds_hicodet.vocabulary import Vocabulary

STAMP = "stamp.txt"  # written last: without it, `prepare` builds the folder again


class Split(Sequence[tuple[Record, bytes]]):
    """Records and image files' bytes, in the annotation file's order.

    Threads may share it, and it can be sent to Grain's workers.
    """

    def __init__(self, folder: pathlib.Path, name: str, states: int, fingerprint: str) -> None:
        import tensorflow_datasets as tfds  # slow to import
        from tensorflow_datasets.core.data_sources.array_record import ArrayRecordDataSource

        self._folder, self._name = folder, name
        self._states, self._fingerprint = states, fingerprint
        with _naming_damage(folder):
            # Not `builder_from_directory`, which imports the modules that the features name.
            stored = tfds.core.dataset_info.read_proto_from_builder_dir(folder)
            identity = tfds.core.DatasetIdentity.from_proto(stored, str(folder))
            info = tfds.core.DatasetInfo(builder=identity)
            names = tfds.core.ShardedFileTemplate(
                dataset_name=stored.name, data_dir=folder, filetype_suffix="array_record"
            )
            info.set_splits(tfds.core.SplitDict.from_proto(stored.splits, names))
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            lengths = info.splits[name].shard_lengths  # none if one photograph is all there is
            self._source: Any = lengths and ArrayRecordDataSource(
                info, name, deserialize_method=raw
            )
            # Each shard is opened now, so that a rebuild cannot change it under a running job.
            for end in itertools.accumulate(lengths):
                self._source[end - 1]
        if files.read_json(folder / "metadata.json")["fingerprints"][name] != fingerprint:
            raise InputError(f"{folder} was built again while in use. Run the command again.")

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        from tensorflow_datasets.proto import tf_example_pb2

        if isinstance(position := range(len(self))[index], range):
            return [self[each] for each in position]
        with _naming_damage(self._folder):
            data = self._source[position]
        return examples.parse(tf_example_pb2.Example.FromString(data), self._states)

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, (self._folder, self._name, self._states, self._fingerprint)

    def __repr__(self) -> str:
        return f"Split({self._name}, {self._fingerprint[:12]})"  # Grain compares it on resume


@contextlib.contextmanager
def _naming_damage(folder: pathlib.Path) -> Iterator[None]:
    """ArrayRecord has a checksum for each record, which finds what file times do not show."""
    try:
        yield
    except (RuntimeError, IndexError, FileNotFoundError) as error:
        with contextlib.suppress(OSError):
            (folder / STAMP).unlink()
        raise InputError(
            f"the prepared dataset {folder} is damaged ({str(error).splitlines()[0][:80]}). "
            "Run the command again, which builds it anew."
        ) from None


class Dataset:
    """`folder` is a TFDS dataset folder, which `tfds.builder_from_directory` opens too."""

    def __init__(self, folder: pathlib.Path, name: str) -> None:
        metadata = files.read_json(folder / "metadata.json")
        self.folder, self.name = folder, name
        self.vocabulary = Vocabulary.from_json(metadata["vocabulary"])
        self.audit: dict[str, dict[str, Any]] = metadata["audit"]  # for each split
        # Whether the labels state no test split, so that we chose it. Not stored before 0.4.
        self.is_held_out: bool = metadata.get("is_held_out", False)
        self._fingerprints: dict[str, str] = metadata["fingerprints"]
        states = len(self.vocabulary.part_states)
        self._splits = {
            split: Split(folder.absolute(), split, states, self.fingerprint(split))
            for split in SPLITS
        }

    def split(self, split: str) -> Split:
        return self._splits[split]

    def fingerprint(self, split: str) -> str:
        """A hash of the split's names, images, labels, detections and poses, wherever they lie."""
        return self._fingerprints[split]

    def has_detections(self, split: str) -> bool:
        return self.audit[split]["detections_from"] is not None

    def has_poses(self, split: str) -> bool:
        return self.audit[split]["poses_from"] is not None

    def has_image_labels(self, split: str) -> bool:
        """Whether the known objects came from anno.mat, and not from the boxes."""
        return self.audit[split]["known_objects_from"] == "anno.mat"
