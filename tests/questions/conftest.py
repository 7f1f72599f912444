import functools
import json

import pytest

from rbpasta_jax import cli, register, run  # noqa: F401 (registers the built-in pieces)
from rbpasta_jax.configs import default
from rbpasta_jax.pretrained import hub
from rbpasta_jax.prior import phrases, shipped
from rbpasta_jax.stages import views
from rbpasta_jax.stages.boxes_and_poses import FindBoxes
from tests.questions import painted


@functools.cache
def known_vectors(_fingerprint):
    return {phrase: painted.phrase_vector(phrase) for phrase in phrases.known_phrases()}


@pytest.fixture(scope="session")
def painted_siglip(tmp_path_factory):
    """Only its files' hashes are read."""
    folder = tmp_path_factory.mktemp("painted")
    for name in "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json":
        (folder / name).write_text('{"model_type": "siglip"}')
    return folder


@pytest.fixture(scope="module", autouse=True)
def published(painted_siglip):
    """Puts the stand-ins under the default names. No other model can be fetched."""

    def fetch(name, *_):
        if name not in models:
            raise ConnectionError("no network")
        return models[name]

    models = {default.SIGLIP: painted_siglip}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub, "_fetch", fetch)
        patch.setattr(shipped, "phrase_vectors", known_vectors)
        patch.setattr(views.EmbedPhrases, "__call__", painted.embed_phrases)
        patch.setattr(views.EmbedViews, "__call__", painted.embed_views)
        patch.setitem(register.detector.pieces, "detr", register.Piece(painted.Detector, 1, "own"))
        yield models


@pytest.fixture(scope="module")
def taught(published, tmp_path_factory):
    """A run on folders, beside them. In half of the photographs a bystander comes first."""
    folder = tmp_path_factory.mktemp("taught")
    for phrase, look in ("saluting", painted.SALUTES), ("bowing", painted.BOWS), ("none", 0):
        for index in range(10):
            looks = [painted.IDLE] * (index % 2) + [look]
            painted.paint(*looks, path=folder / "source" / phrase / f"{phrase}{index}.png")
    cli.main(["train", str(folder / "source"), f"--workdir={folder / 'run'}"])
    return folder / "run"


@pytest.fixture
def predict(tmp_path):
    def command(*words, output="out"):
        cli.main(["predict", *map(str, words), f"--output={tmp_path / output}"])
        path = tmp_path / output / "predictions.json"
        return json.loads(path.read_bytes())["images"] if path.exists() else None

    return command


@pytest.fixture
def looked(calls):
    """Two lists: the photographs that the detector has seen, and the views."""
    return calls(FindBoxes), calls(views.EmbedViews)
