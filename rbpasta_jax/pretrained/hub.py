"""Finds a pretrained model's files, by Hugging Face name or in a folder. Imports no JAX."""

import contextlib
import functools
import hashlib
import logging
import os
import pathlib
import re
from collections.abc import Sequence

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import read_json, write_atomically

RANDOM = "random"  # a tiny seeded ResNet, which has no files
# WEIGHTS also stands for SHARD_INDEX and the files that it lists.
CONFIG, WEIGHTS = MODEL_FILES = ("config.json", "model.safetensors")
SHARD_INDEX = "model.safetensors.index.json"
# A stored model refuses other weights than it was trained with, so the defaults must not move.
REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "usyd-community/vitpose-base-simple": "a93ac0c67e0b7e2c55287d21d4c460c8f3c54d45",
}
_QUICKLY_HASHED = 2**24  # bytes

Source = str | os.PathLike[str]
log = logging.getLogger(__name__)


def model_folder(
    source: Source, files: Sequence[str] = MODEL_FILES, option: str = ""
) -> pathlib.Path:
    """The local folder that holds `files`. Only what the hub's cache lacks is downloaded.

    Args:
      option: the flag or setting that takes this model, to be named if it cannot be fetched.
    """
    folder = pathlib.Path(source).expanduser()
    if not folder.is_dir():
        try:
            folder = _fetch(os.fspath(source), tuple(files), _hub_cache())
        except Exception as error:  # the hub's client, its HTTP library and the OS have their own
            reason = str(error).strip().partition("\n")[0]
            taker = f"{option} " if option else ""
            raise InputError(
                f"The model {source} is not a folder and could not be fetched from Hugging Face"
                f" ({reason}). Check the name and the network, or give {taker}a folder that holds"
                f" {' and '.join(files)}."
            ) from error
    if missing := _missing(folder, files):
        raise InputError(
            f"The model {source} has no {missing[0]}. It needs {' and '.join(files)}, as"
            " transformers' save_pretrained writes them."
        )
    return folder


def model_files(source: Source, files: Sequence[str] = MODEL_FILES) -> list[pathlib.Path]:
    """Copied into one folder under the same names, these are the model."""
    folder = model_folder(source, files)
    return [folder / name for name in _with_shards(folder, files)]


def weights_fingerprint(source: Source, files: Sequence[str] = MODEL_FILES) -> str:
    """A hash of the model's weights and configuration, wherever they lie."""
    if source == RANDOM:
        return RANDOM
    return hashlib.sha256(b"".join(map(_digest, model_files(source, files)))).hexdigest()


def _digest(path: pathlib.Path) -> bytes:
    """The file's SHA-256. A large file is read once, not once in every process."""
    path, status = path.resolve(), path.stat()
    if path.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", path.name):
        return bytes.fromhex(path.name)  # the hub's cache names large files so
    version = repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    note = _user_cache() / "rbpasta" / "digests" / hashlib.sha256(version.encode()).hexdigest()
    with contextlib.suppress(OSError):
        return note.read_bytes()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if status.st_size > _QUICKLY_HASHED:
        with contextlib.suppress(OSError, InputError):  # the home folder may be read-only
            write_atomically(note, digest)
    return digest


def _with_shards(folder: pathlib.Path, files: Sequence[str]) -> list[str]:
    index = folder / SHARD_INDEX
    if WEIGHTS not in files or (folder / WEIGHTS).is_file() or not index.is_file():
        return list(files)
    try:
        shards = sorted(set(read_json(index)["weight_map"].values()))
        beside = all(os.path.basename(shard) == shard for shard in shards)
    except (AttributeError, KeyError, TypeError):
        beside = False
    if not beside:
        raise InputError(f"{index} needs a weight_map to files beside it. Fetch the model again.")
    return [*(name for name in files if name != WEIGHTS), SHARD_INDEX, *shards]


def _missing(folder: pathlib.Path, files: Sequence[str]) -> list[str]:
    return [name for name in _with_shards(folder, files) if not (folder / name).is_file()]


def _user_cache() -> pathlib.Path:
    return pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def _hub_cache() -> pathlib.Path:
    """Where the hub's client keeps its files, found without the cost of importing it."""
    home = os.environ.get("HF_HOME") or _user_cache() / "huggingface"
    cache = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return pathlib.Path(os.path.expandvars(cache or f"{home}/hub")).expanduser()


@functools.cache  # so that a process settles on one revision, and warns once
def _fetch(name: str, files: tuple[str, ...], cache: pathlib.Path) -> pathlib.Path:
    repository = cache / f"models--{name.replace('/', '--')}"
    branch = repository / "refs" / "main"
    main = branch.read_text().strip() if branch.is_file() else "main"
    snapshots = repository / "snapshots"
    if not _missing(folder := snapshots / REVISIONS.get(name, main), files):
        return folder
    try:
        return _download(name, files, repository)
    except Exception:
        if _missing(snapshots / main, files):
            raise
        log.warning("Using the cached revision %s of %s: ours cannot be fetched.", main, name)
        return snapshots / main


def _download(name: str, files: Sequence[str], repository: pathlib.Path) -> pathlib.Path:
    import huggingface_hub as client

    revision = REVISIONS.get(name)

    def describe(file: str) -> client.HfFileMetadata | None:
        """Unlike a download, this does not try again and again when there is no network."""
        try:
            return client.get_hf_file_metadata(client.hf_hub_url(name, file, revision=revision))
        except client.errors.EntryNotFoundError:
            return None

    def download(file: str) -> pathlib.Path:
        path = client.hf_hub_download(name, file, revision=revision, cache_dir=repository.parent)
        return pathlib.Path(path).parent

    found = {file: describe(file) for file in files}
    if WEIGHTS in files and not found[WEIGHTS] and describe(SHARD_INDEX):
        found = {file: describe(file) for file in _with_shards(download(SHARD_INDEX), files)}
    size = 0
    for file, remote in found.items():
        if remote is None:
            raise InputError(f"it has no {file}")
        if not (repository / "blobs" / str(remote.etag)).exists():
            size += remote.size or 0
    log.warning("Downloading %s (%.1f MB) to %s.", name, size / 1e6, repository.parent)
    for file in found:
        folder = download(file)
    return folder
