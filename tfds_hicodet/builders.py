"""The TFDS builders: `hico_det`, and `hoi_dataset` for a user's own."""

import contextlib
import functools
import hashlib
import itertools
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
import tqdm

from tfds_hicodet import archives, assembly, examples, frames, images
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Record
from tfds_hicodet.sources import OFFICIAL_ARCHIVE, Extras, Source

SHARD_BYTES = 128 << 20
MAX_SHARDS = 16  # of a split; a reader keeps them all open

_FEATURES_DESCRIPTION = """
Boxes are continuous pixel corners (x1, y1, x2, y2) in the frame of `size` (width, height). Images
decode into that frame, and are in the annotation file's order.
A box that the labels do not give is NaN.
`pairs/states` lists (pair, state) for each part state that holds.
The names behind every id are in the metadata, under `vocabulary`.
"""
_HICO_CITATION = """
@inproceedings{chao2018hicodet,
  title = {Learning to Detect Human-Object Interactions},
  author = {Chao, Yu-Wei and Liu, Yunfan and Liu, Xieyang and Zeng, Huayi and Deng, Jia},
  booktitle = {WACV},
  year = {2018},
}
@inproceedings{li2020pastanet,
  title = {PaStaNet: Toward Human Activity Knowledge Engine},
  author = {Li, Yong-Lu and others},
  booktitle = {CVPR},
  year = {2020},
}
"""


class Photograph(tfds.features.Image):
    """An image that decodes to RGB in its record's frame, whatever its mode and EXIF tag."""

    def decode_example_np(self, example: bytes) -> np.ndarray:
        return images.decode(example)


class HoiDataset(tfds.core.ShardBasedBuilder):
    """Human-object interactions with any verbs and objects.

    Shard-based, because TFDS's generator-based builder sorts a whole ordered split in memory.
    """

    VERSION = tfds.core.Version(examples.VERSION)
    RELEASE_NOTES = {examples.VERSION: "Initial release."}  # noqa: RUF012
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Set manual_dir to a folder with images/, instances_train.json and instances_test.json.
    """
    ABOUT = {"description": f"Human-object interactions.\n{_FEATURES_DESCRIPTION}"}  # noqa: RUF012

    def __init__(
        self,
        *,
        source: tuple[Source, assembly.Assembly] | None = None,
        stored_pixels: bool = False,
        file_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Without a `source` that is already read, the files are looked for in manual_dir."""
        self._source, self._stored_pixels = source, stored_pixels
        super().__init__(file_format=file_format or "array_record", **kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        arrays = {
            key: tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")
            for key, (dtype, shape) in examples.ARRAYS.items()
        }
        features = {"name": tfds.features.Text(), "image": Photograph(), **examples.nested(arrays)}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
            **self.ABOUT,
        )

    def build_in(self, folder: pathlib.Path) -> None:
        """`download_and_prepare` without its renamed folder, its look-ups and its printing."""
        self._data_dir = str(folder)
        self._download_and_prepare(None)
        self.info.write_to_directory(folder)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        with contextlib.ExitStack() as stack:
            if self._source is None:
                folder = pathlib.Path(dl_manager.manual_dir)
                given = Extras.beside(folder)
                if (archive := folder / OFFICIAL_ARCHIVE).exists():
                    scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=self.data_dir))
                    folder = archives.unpack(archive, pathlib.Path(scratch))
                source = Source.find(folder, given, dl_manager.manual_dir)
                self._source = source, assembly.assemble(source)
            total = sum(map(len, self._source[1].records.values()))
            self._progress = stack.enter_context(
                tqdm.tqdm(total=total, desc="Preparing", unit=" images", leave=False, disable=None)
            )
            super()._download_and_prepare(dl_manager, download_config)
        self._source = None

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], Any]]]:
        assert self._source is not None
        source, content = self._source
        self.info.metadata.update(
            vocabulary=content.vocabulary.to_json(),
            audit=content.audit,
            is_held_out=bool(source.export and source.export.is_held_out),
            fingerprints=dict.fromkeys(content.records, ""),
        )
        self._stored_pixels |= content.is_hico_det
        self._photographs = {
            split: list(zip(records, _image_paths(source, split, records), strict=True))
            for split, records in content.records.items()
        }
        return {
            split: [functools.partial(self._examples, split, shard) for shard in _shards(items)]
            for split, items in self._photographs.items()
        }

    def _examples(self, split: str, shard: list[tuple[Record, str]]) -> Iterator[tuple[str, Any]]:
        audit, fingerprints = self.info.metadata["audit"][split], self.info.metadata["fingerprints"]
        for record, path in shard:
            try:
                record, image, findings = frames.fit(
                    record, path, is_test=split == "test", stored_pixels=self._stored_pixels
                )
            except InputError as error:
                every = itertools.chain(*self._photographs.values())
                raise frames.all_faults(every, self._stored_pixels) or error from None
            for key, value in findings.items():
                audit[key] = audit.get(key, type(value)())
                audit[key] += value
            arrays = examples.arrays_of(record)
            digest = hashlib.sha256(fingerprints[split].encode())
            for part in (
                record.name.encode(),
                image,
                *(array.tobytes() for array in arrays.values()),
            ):
                digest.update(len(part).to_bytes(8) + part)
            fingerprints[split] = digest.hexdigest()
            self._progress.update()
            example = {"name": record.name, "image": image, **examples.nested(arrays)}
            yield record.name, example
            example.clear()  # TFDS keeps a shard's examples, only to count them


class HicoDet(HoiDataset):
    """HICO-DET, with HAKE's part states if they are given."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""
    Download {OFFICIAL_ARCHIVE} from https://umich-ywchao-hico.github.io and put it, or its
    unpacked folder, in manual_dir. For part states, add hico-det-instance-level.tar.gz from
    https://github.com/DirtyHarryLYL/HAKE (Annotations/).
    """
    ABOUT = {  # noqa: RUF012
        "description": "HICO-DET: 47,776 photographs with boxes for human-object pairs, "
        f"in 600 classes of 117 verbs and 80 objects.\n{_FEATURES_DESCRIPTION}",
        "homepage": "https://umich-ywchao-hico.github.io",
        "citation": _HICO_CITATION,
    }


def _image_paths(source: Source, split: str, records: list[Record]) -> list[str]:
    if source.export:
        found = source.export.image_files
        return [found[record.name] for record in records]
    found = source.image_files()
    found = {name.lower(): path for name, path in found.items()} | found
    paths, missing = [], []
    for record in records:
        name = record.name.replace("\\", "/")
        places = [f"{split}/{name}", f"{split}2015/{name}", f"{split}val/{name}", name]
        if path := next(filter(None, map(found.get, [*places, *map(str.lower, places)])), None):
            paths.append(path)
        else:
            missing.append(record.name)
    if missing:
        raise InputError(
            f"{source.image_folder} lacks {len(missing)} of the {len(records)} images of "
            f"{source.annotations[split].name}, the first being {missing[0]!r}. "
            f"Put them in images/{split}/."
        )
    return paths


def _shards(items: list[tuple[Record, str]]) -> list[list[tuple[Record, str]]]:
    if not items:
        return []
    filled = np.cumsum([os.path.getsize(path) for _, path in items])
    ends = np.flatnonzero(np.diff(filled // max(SHARD_BYTES, filled[-1] // MAX_SHARDS + 1))) + 1
    return [items[start:end] for start, end in itertools.pairwise([0, *ends, len(items)])]
