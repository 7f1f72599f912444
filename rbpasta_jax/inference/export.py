"""A trained model as one folder that needs no network, dataset or other file."""

import json
import os
import pathlib
import shutil
import tempfile

from ml_collections import ConfigDict

from rbpasta_jax.configs import default
from rbpasta_jax.configuration import flatten
from rbpasta_jax.inference import saved_model
from rbpasta_jax.inference.perception import Perception
from rbpasta_jax.pretrained import hub
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike

_MODEL_NAMES = (*saved_model.COPIES.values(), "model.language")


def export_model(workdir: PathLike, output: PathLike) -> None:
    """The folder appears whole or not at all."""
    output, source = pathlib.Path(output).expanduser().resolve(), saved_model.find_model(workdir)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} exists already. Remove it, or name a new folder.")
    model = saved_model.SavedModel.load(source)  # which refuses a backbone that has changed
    networks = {copy: model.config[key] for copy, key in saved_model.COPIES.items()}
    networks["pose"] = Perception(model.config, model.vocabulary).pose_model
    description = saved_model.read_description(source)
    config = _without_paths(ConfigDict(description["config"]))
    if not networks["pose"]:
        config.detector.pose = ""

    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", output.parent) as scratch:
        folder = pathlib.Path(scratch) / "model"
        folder.mkdir()
        for copy, name in networks.items():
            if name not in ("", hub.RANDOM):
                (folder / copy).mkdir()
                for file in hub.MODEL_FILES:
                    shutil.copyfile(hub.model_folder(name) / file, folder / copy / file)
        (folder / saved_model.WEIGHTS).write_bytes((source / saved_model.WEIGHTS).read_bytes())
        text = json.dumps(description | {"config": config.to_dict()}, indent=1)
        (folder / saved_model.DESCRIPTION).write_text(text)
        folder.replace(output)


def _without_paths(config: ConfigDict) -> ConfigDict:
    """Files keep their last name, and published models their whole one, as provenance."""
    config.cluster = default.get_config().cluster
    for key, value in list(flatten(config)):
        if isinstance(value, str):
            is_local = os.path.isabs(value) or os.path.exists(os.path.expanduser(value))
            if is_local or key not in _MODEL_NAMES:
                config.update_from_flattened_dict({key: pathlib.PurePath(value).name})
    return config
