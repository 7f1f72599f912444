import json

import pytest

import rbpasta_jax
from rbpasta_jax import cli
from rbpasta_jax.commands import model_options


@pytest.fixture(scope="session")
def loaded():
    return {}


@pytest.fixture
def predictor(demo_run, loaded, colour_detector):
    """Loaded once, but only when the stand-in detector is in its place."""
    if not loaded:
        loaded["demo"] = rbpasta_jax.Predictor(demo_run.workdir, pose="")
    return loaded["demo"]


@pytest.fixture
def predict(demo_run, predictor, tmp_path, monkeypatch):
    """Runs the command in an empty folder. Unless `fresh`, with the model already loaded."""
    monkeypatch.chdir(tmp_path)

    def run(*words, output="out", fresh=False):
        options = [f"--workdir={demo_run.workdir}", "--pose=", "--output", output]
        with monkeypatch.context() as patch:
            if not fresh:
                patch.setattr(model_options, "load_predictor", lambda *_, **__: predictor)
            cli.main(["predict", *map(str, words), *options])
        return json.loads((tmp_path / output / "predictions.json").read_bytes())["images"]

    return run
