"""Builds a dataset from its source files, once for as long as they stay the same."""

import contextlib
import hashlib
import os
import pathlib
import re
import shutil

from tfds_hicodet import archives, assembly, examples, locks, stamps
from tfds_hicodet.dataset import STAMP, Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, walk
from tfds_hicodet.labelling import cvat
from tfds_hicodet.sources import OFFICIAL_ARCHIVE, Extras, Source, existing


def default_data_dir() -> pathlib.Path:
    """TFDS's own default, without the seconds that importing TFDS takes."""
    return pathlib.Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def prepare(
    source: PathLike,
    data_dir: PathLike | None = None,
    *,
    images: PathLike | None = None,
    detections: PathLike | None = None,
    keypoints: PathLike | None = None,
    part_states: PathLike | None = None,
    numbering: str | None = None,
    stored_pixels: bool = False,
) -> Dataset:
    """Returns the prepared dataset, building it first if it is missing or out of date.

    Args:
      source: HICO-DET's archive, its folder, or your own labels: a folder, an export or its
        archive, as in docs/labels.md and docs/datasets.md.
      data_dir: a local folder for prepared datasets.
      images: the folder of the labelled photographs, if they are not with the labels.
      detections: replaces the source's: a folder with detections_{split}.json, or one file.
      keypoints: the same for keypoints_{split}.json.
      part_states: HAKE's labels, or "hake" to download them.
      numbering: one of `coco_results.NUMBERINGS`. By default the labelled boxes tell.
      stored_pixels: whether the boxes were drawn without regard to the EXIF orientation.
    """
    if "://" in os.fspath(data_dir or ""):
        raise InputError(f"cannot prepare in {data_dir}. Give a local or mounted folder.")
    root = pathlib.Path(data_dir or default_data_dir()).expanduser().resolve()
    path, given = existing(source), Extras.given(detections, keypoints, part_states)
    name = re.sub(r"\.(tar\.gz|tgz|tar|zip)$", "", path.name)
    image_folder = existing(images) if images else None
    if image_folder and not image_folder.is_dir():
        raise InputError(f"{images} is not a folder. Give that of the photographs as --images.")
    options: list[object] = [numbering, stored_pixels] if numbering or stored_pixels else []
    options += [image_folder] if image_folder else []
    key = hashlib.sha256(repr((examples.VERSION, path, given, *options)).encode()).hexdigest()[:12]
    folder = root / "prepared_hoi" / f"{name[:100]}-{key}"

    path, given, paths = _locate(source, given, image_folder)
    sources = stamps.Sources.of(paths)

    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locks.hold(f"{folder}.lock", wait=True))
        except OSError as error:
            if stamps.is_current(folder, sources, strict=False):
                return Dataset(folder, name)
            raise InputError(
                f"{root} has no current build of {source}, and cannot be written to "
                f"({error.strerror}). Give another data folder."
            ) from None
        if not stamps.is_current(folder, sources):
            try:
                _build(path, given, image_folder, folder, numbering, stored_pixels)
                stamps.write(folder, sources)
            except (OSError, RuntimeError) as error:  # the second is ArrayRecord's
                raise InputError(
                    f"cannot prepare {source} in {root}: {str(error).splitlines()[0]}. If the disk "
                    "is full, free some space or give another data folder."
                ) from None
            finally:
                shutil.rmtree(f"{folder}.incomplete", ignore_errors=True)
                if not (folder / STAMP).exists():
                    shutil.rmtree(folder, ignore_errors=True)
        if any(folder.glob("hico_det-*")):
            _offer_to_tfds(folder, root / "hico_det" / examples.VERSION)
        return Dataset(folder, name)


def source_files(source: PathLike, images: PathLike | None = None) -> list[PathLike]:
    """All that `prepare` reads of these, which no output should replace."""
    return _locate(source, Extras(), existing(images) if images else None)[2]


def _locate(
    source: PathLike, given: Extras, images: pathlib.Path | None
) -> tuple[pathlib.Path, Extras, list[PathLike]]:
    if ((path := existing(source)) / OFFICIAL_ARCHIVE).exists():
        path /= OFFICIAL_ARCHIVE
    if not _is_archive(path):
        return path, given, Source.find(path, given, source, images).paths()
    given = Extras.beside(path.parent) | given
    outside = sorted(full for _, full in walk(images) if os.path.isfile(full)) if images else []
    return path, given, [path, *given.paths(), *outside]


def _is_archive(path: pathlib.Path) -> bool:
    if path.is_dir() or cvat.is_bare_zip(path):
        return False
    return not re.search(r"(?i)\.(csv|tsv|txt|json|xml)(\.gz)?$", path.name)


def _build(
    path: pathlib.Path,
    given: Extras,
    images: pathlib.Path | None,
    folder: pathlib.Path,
    numbering: str | None,
    stored: bool,
) -> None:
    """Writes `folder` in place, since gcsfuse cannot rename one."""
    shutil.rmtree(scratch := pathlib.Path(f"{folder}.incomplete"), ignore_errors=True)
    unpacked = archives.unpack(path, scratch) if _is_archive(path) else path
    try:
        source = Source.find(unpacked, given, path, images, is_unpacked=unpacked != path)
        content = assembly.assemble(source, numbering)

        from tfds_hicodet import builders  # slow to import

        (folder / STAMP).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        kind = builders.HicoDet if content.is_hico_det else builders.HoiDataset
        kind(source=(source, content), stored_pixels=stored, data_dir=scratch).build_in(folder)
    except InputError as error:  # name the archive, since its unpacked copy is about to go
        raise InputError(str(error).replace(str(unpacked), str(path))) from None


def _offer_to_tfds(folder: pathlib.Path, link: pathlib.Path) -> None:
    """Points `tfds.data_source("hico_det")` at `folder`, unless TFDS has built its own copy."""
    if (link.is_symlink() or not link.exists()) and link.resolve() != folder:
        with contextlib.suppress(OSError):  # exFAT has no links, and only TFDS's users need this
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(folder, link.parent))
