"""A trained model as one folder that needs no network, dataset or other file."""

import os
import pathlib
import shutil
from typing import Any

from etils import epath

from rbpasta_jax import register
from rbpasta_jax.pretrained import hub, owlvit, siglip
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.stages.boxes_and_poses import available_pose_model
from rbpasta_jax.storage import saved_model
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, scratch_folder

_MODEL_NAMES = (*saved_model.COPIES.values(), "model.language")
_FILES = {"open_detector": owlvit.FILES, "captions": siglip.FILES}


def export_model(model: Model, output: PathLike) -> None:
    """The folder appears whole or not at all."""
    output, options = pathlib.Path(output).expanduser().resolve(), model.settings
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists already. Remove it, or name a new folder.")
    options = options.changed({"detector.pose": available_pose_model(options.detector.pose)})
    networks = {copy: options.flat()[key] for copy, key in saved_model.COPIES.items()}
    for copy, kind in ("backbone", options.backbone.kind), ("detector", options.detector.kind):
        if getattr(register, copy)[kind].code:  # a user's piece brings its own weights
            del networks[copy]
    if not Pipeline(model).finder.needs_open_detector():
        del networks["open_detector"]
    with scratch_folder(output.parent) as folder:
        for copy, name in networks.items():
            for path in (
                hub.model_files(name, _FILES.get(copy, hub.MODEL_FILES))
                if name not in ("", hub.RANDOM)
                else ()
            ):
                (folder / copy).mkdir(exist_ok=True)
                shutil.copyfile(path, folder / copy / path.name)
        recorded = {key: _without_path(key, value) for key, value in options.flat().items()}
        saved_model.save(model, epath.Path(folder), options.changed(recorded))
        if output.exists():
            output.rmdir()
        shutil.move(folder, output)


def _without_path(key: str, value: Any) -> Any:
    """Files keep their last name, and published models their whole one, as provenance."""
    if not isinstance(value, str):
        return value
    is_local = os.path.isabs(value) or os.path.exists(os.path.expanduser(value))
    name = pathlib.PurePath(value).name if is_local or key not in _MODEL_NAMES else value
    return "" if key == "cluster.coordinator" else name
