"""A workdir belongs to one experiment, and to one job at a time."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from rbpasta_jax import cluster
from rbpasta_jax.earlier import migrations
from rbpasta_jax.storage.saved_model import DESCRIPTION, IN_WORKDIR
from rbpasta_jax.training.checkpoints import has_checkpoint
from rbpasta_jax.training.identity import MAY_CHANGE
from rbpasta_jax.training.loop import CHECKPOINTS
from tfds_hicodet import locks
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import write_atomically

FORMAT_VERSION = 4
IDENTITY = "run.json"
PRETRAINING = "pretraining"
FOLDS = "folds"
METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
GALLERY = "gallery.json"
REPORT = "report.html"
FILES = (METRICS, PREDICTIONS, GALLERY, REPORT)
OUTPUTS = (*FILES, IN_WORKDIR, CHECKPOINTS, PRETRAINING, FOLDS)


def absolute(path: epath.PathLike) -> epath.Path:
    """Orbax takes no relative path."""
    return epath.Path(path if "://" in str(path) else os.path.abspath(os.path.expanduser(path)))


def refuse_others_files(folder: epath.Path, record: str, outputs: Sequence[str]) -> None:
    """A job writes its `record` first, so outputs without one are somebody else's."""
    for name in () if (folder / record).exists() else outputs:
        if (folder / name).exists():
            raise InputError(
                f"{folder} holds a {name} that this job did not write. Choose another workdir."
            )


def stored_identity(folder: epath.Path) -> dict[str, Any] | None:
    """Of what has been trained in the folder. None if it is free to be taken."""
    refuse_others_files(folder, IDENTITY, (*OUTPUTS, DESCRIPTION))
    if not (path := folder / IDENTITY).exists():
        return None
    stored = migrations.read_record(path, FORMAT_VERSION, ("seed", "vocabulary"))
    trained = any(has_checkpoint(stage / CHECKPOINTS) for stage in (folder, folder / PRETRAINING))
    return stored if trained or (folder / IN_WORKDIR / DESCRIPTION).exists() else None


def claim(
    folder: epath.Path, identity: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> None:
    """Refuses the folder of another experiment."""
    text = json.dumps({"format_version": FORMAT_VERSION, **identity}, indent=1).encode()
    for key, value in json.loads(text).items() if stored else ():
        assert stored
        if key not in stored:
            raise InputError(
                f"{folder / IDENTITY} lacks {key!r}. Restore it, or choose another workdir."
            )
        if stored[key] != value and key not in MAY_CHANGE:
            is_option = key == "seed" or ("." in key and " " not in key)
            shown = f" ({stored[key]!r} there, {value!r} here)" * is_option
            raise InputError(
                f"{folder} belongs to another run: its {key} differs{shown}."
                " Choose another workdir, or rerun the original command."
            )
    cluster.wait_for_all("identity read")
    if not stored and cluster.is_writer():
        write_atomically(folder / IDENTITY, text)
    elif stored and cluster.is_writer():
        written = migrations.read_record(folder / IDENTITY, FORMAT_VERSION, ())
        if (completed := migrations.with_pieces(written, identity)) != written:
            write_atomically(folder / IDENTITY, json.dumps(completed, indent=1).encode())


@contextlib.contextmanager
def exclusive(folder: epath.Path) -> Iterator[None]:
    """Process 0 holds the folder for its job."""
    with contextlib.ExitStack() as stack:
        if cluster.is_writer():
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locks.hold(folder / ".lock", wait=False))
            except locks.Busy:
                raise InputError(
                    f"another job is running in {folder}. Wait for it, or choose another workdir."
                ) from None
        cluster.wait_for_all("lock")
        yield
