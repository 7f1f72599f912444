"""A workdir belongs to one experiment, and to one job at a time."""

import contextlib
import copy
import json
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import filelock
from etils import epath
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.configuration import flatten
from rbpasta_jax.training.checkpoints import has_checkpoint
from rbpasta_jax.training.loop import CHECKPOINTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import parse_json, write_atomically

FORMAT_VERSION = 2
IDENTITY = "run.json"
PRETRAINING = "pretraining"
LEASE_SECONDS = 60

# These change where or how fast a run happens, or are compared by content, not by path.
_FREE = (
    "cluster.",
    "fusion.",
    "detector.",
    "data.source",
    "data.dir",
    "data.cache",
    "data.detections",
    "data.keypoints",
    "data.part_states",
    "backbone.name",
    "model.dtype",
    "rules.table",
    "rules.per_image",
    "train.pretrain_dir",
    "train.accumulate",
    "train.log_every",
    "train.checkpoint_every",
    "train.validations",
    "train.profile",
)
# The options that format 1 lacks, as its runs were trained.
_BEFORE_FORMAT_2 = {"train.soft_matches": False, "train.detector_prior": False}

log = logging.getLogger(__name__)


def absolute(path: epath.PathLike) -> epath.Path:
    """Orbax takes no relative path."""
    return epath.Path(path if "://" in str(path) else os.path.abspath(os.path.expanduser(path)))


def settings_that_matter(config: ConfigDict) -> dict[str, Any]:
    return {key: value for key, value in flatten(config) if not key.startswith(_FREE)}


def _has_trained(folder: epath.Path) -> bool:
    return any(has_checkpoint(stage / CHECKPOINTS) for stage in (folder, folder / PRETRAINING))


def as_started(config: ConfigDict, folder: epath.Path) -> ConfigDict:
    """A run of an earlier release goes on with the losses that it began with."""
    path = folder / IDENTITY
    if not (path.exists() and _has_trained(folder)):
        return config
    if parse_json(path.read_bytes(), path)["format_version"] > 1:
        return config
    log.info("%s is from release 0.1.0, so %s stay off.", folder, " and ".join(_BEFORE_FORMAT_2))
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(_BEFORE_FORMAT_2)
    return config


def check_identity(folder: epath.Path, identity: Mapping[str, Any]) -> None:
    """Refuses checkpoints of another experiment. A folder without any is taken over."""
    path = folder / IDENTITY
    text = json.dumps({"format_version": FORMAT_VERSION, **identity}, indent=1).encode()
    if _has_trained(folder):
        if not path.exists():
            raise InputError(
                f"{folder} holds checkpoints of another program. Choose another workdir."
            )
        stored = parse_json(path.read_bytes(), path)
        if stored.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a later version. Upgrade rbpasta-jax.")
        for key, value in json.loads(text).items():
            if stored.get(key, value) != value:
                values = (
                    f" ({stored[key]!r} there, {value!r} here)"
                    if "." in key or key == "seed"
                    else ""
                )
                raise InputError(
                    f"{folder} belongs to another run: its {key} differs{values}."
                    " Choose another workdir, or rerun the original command."
                )
    elif cluster.is_writer():
        write_atomically(path, text)
    cluster.wait_for_all("identity")


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """Process 0 holds the folder for its job."""
    with contextlib.ExitStack() as stack:
        if cluster.is_writer():
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / ".lock"
            try:
                stack.enter_context(
                    _lease(path) if "://" in str(path) else filelock.FileLock(path, 0)
                )
            except filelock.Timeout:
                raise InputError(
                    f"another job is running in {folder}. Wait for it, or choose another workdir."
                ) from None
        cluster.wait_for_all("lock")
        yield


@contextlib.contextmanager
def _lease(path: epath.Path) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting the time."""
    if path.exists():
        last = path.read_text()
        # A killed job's lease looks live at first: only a renewal proves that it is.
        while time.time() < float(last) + LEASE_SECONDS and path.exists():
            if path.read_text() != last:
                raise filelock.Timeout(str(path))
            time.sleep(LEASE_SECONDS / 30)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            path.write_text(repr(time.time()))

    path.write_text(repr(time.time()))
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)
