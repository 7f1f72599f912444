"""Each archive here holds a tiny synthetic dataset, and a run on it, as a release stored them."""

import csv
import dataclasses
import json
import pathlib
import shutil
import tarfile

import numpy as np
import pytest
import safetensors.numpy

from rbpasta_jax import cli, run
from rbpasta_jax.configs import default
from rbpasta_jax.configuration import load_config
from rbpasta_jax.earlier import migrations
from rbpasta_jax.models.network import Network
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.pretrained import siglip
from rbpasta_jax.prior import phrases, shipped
from rbpasta_jax.settings import Settings
from rbpasta_jax.storage import saved_model
from tests.stand_ins import flags
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare

OPTIONS = ["data.source=source", "detector.pose=", "train.steps=8", "train.validations=0"]
OPTIONS += ["train.learning_rate=0.03"]
OPTIONS += [f"model.{name}_width=4" for name in ("part", "attention", "reasoner", "instance")]
OWN_OPTIONS = {
    "0.1.0": ["train.soft_matches=True"],  # as a later `fast` has it; the run keeps its own
    "0.2.0": ["train.soft_matches=True", "train.detector_prior=True", "model.dtype=float32"],
}
OWN_OPTIONS["0.2.0"] += ["fusion.caption_model=siglip", "train.checkpoint_every=4"]
OWN_OPTIONS["0.3.0"] = ["model.dtype=float32", "train.checkpoint_every=4"]
FAST = ["fusion.caption_model=siglip", "backbone.name=random", "backbone.canvas=(128,160)"]


@pytest.fixture(autouse=True, params=list(OWN_OPTIONS))
def release(request, tmp_path, monkeypatch):
    with tarfile.open(pathlib.Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return request.param


def scores(folder):
    with open(f"{folder}/predictions.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["o_x1"]]
    return sorted((row["image"], row["verb"], float(row["score"])) for row in rows)


def assert_same(ours, stored):
    assert [row[:2] for row in ours] == [row[:2] for row in stored]
    np.testing.assert_allclose([row[2] for row in ours], [row[2] for row in stored], rtol=1e-3)


def test_the_prepared_dataset_opens_whole():
    stored, fresh = Dataset(pathlib.Path("prepared"), "source"), prepare("source")
    assert stored.vocabulary == fresh.vocabulary
    for split, size in ("train", 10), ("test", 3):
        for index in range(size):
            (record, image), (wanted, original) = (d.split(split)[index] for d in (stored, fresh))
            np.testing.assert_equal(dataclasses.astuple(record), dataclasses.astuple(wanted))
            assert image == original


def rerun(release, *overrides):
    config = load_config("demo", flags(*OPTIONS, *OWN_OPTIONS[release], *overrides))
    return run.train_and_evaluate(config, "run", report=False)


def predict(model, *words):
    given = [f"--{kind}=source/{kind}_test.json" for kind in ("detections", "keypoints")]
    options = [f"--workdir={model}", "--output=out", "--top=1000", "--no-drawings"]
    cli.main(["predict", "source/images/test", *given, *options, *words])
    return scores("out")


def test_the_run_resumes_with_its_own_weights_and_losses(release, caplog, own_pieces):
    if release == "0.1.0":  # a rerun has had this later factor too since 0.2.0
        factors = own_pieces.factor.pieces
        factors["verb_share"] = factors["verb_share"]._replace(weight=0)
    stored = scores("run")
    with pytest.raises(InputError, match="its seed differs"):
        rerun(release, "seed=1")
    with caplog.at_level("INFO", "rbpasta_jax"):
        rerun(release)
    assert "Resuming training at step 8" in caplog.text
    assert_same(scores("run"), stored)
    assert saved_model.load("run").settings.train.soft_matches == (release == "0.2.0")
    assert_same(predict("run"), stored)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], indirect=True)
def test_a_run_of_fast_keeps_the_first_siglip():
    stored = json.loads(pathlib.Path("run/run.json").read_text())
    settings = migrations.as_started(Settings.of(load_config("fast")), stored)
    assert settings.fusion.caption_model == "google/siglip-base-patch16-224"


def test_an_interrupted_run_goes_on(release, caplog):
    """Today's random draws are others, so the last steps cannot be the same."""
    stored = scores("run")
    shutil.rmtree("run/model")
    pathlib.Path("run/predictions.csv").unlink()
    if release == "0.1.0":  # it has one checkpoint, so it is stopped after that
        step = 8
    else:
        step = 4
        shutil.rmtree("run/checkpoints/8")
    with caplog.at_level("INFO", "rbpasta_jax"):
        rerun(release)
    assert f"Resuming training at step {step}" in caplog.text
    ours = scores("run")
    assert [row[:2] for row in ours] == [row[:2] for row in stored]
    assert np.corrcoef([[np.log(row[2]) for row in own] for own in (ours, stored)])[0, 1] > 0.95


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_the_releases_own_export_predicts_the_same():
    shutil.rmtree("siglip")
    assert_same(predict("exported"), scores("run"))


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_changed_caption_model_is_refused():
    with open("siglip/config.json", "a") as file:
        file.write(" ")
    with pytest.raises(InputError, match="siglip no longer has the weights"):
        saved_model.load("run")


def assert_has_all_that_it_learned(model, stored):
    arrays = {"rules": model.rules, **model.tables, **named_arrays(Network(model.heads, None))}
    assert {"trust", "layout.verbs"} < stored.keys()
    for name in (name for name in stored if not name.endswith("captions")):
        np.testing.assert_array_equal(arrays[name], stored[name], name)
    assert model.scorer == shipped.scorer(has_views=True)
    assert model.settings.fusion.factors == ("knowledge", "parts", "instance")


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
def test_a_model_of_fast_gets_todays_scorer_and_its_run_resumes(caplog):
    stored = safetensors.numpy.load_file("fast/model/weights.safetensors")
    assert_has_all_that_it_learned(saved_model.load("fast"), stored)
    opened = predict("fast")

    config = load_config("fast", flags(*OPTIONS, *OWN_OPTIONS["0.3.0"], *FAST))
    with caplog.at_level("INFO", "rbpasta_jax"):
        run.train_and_evaluate(config, "fast", report=False)
    assert "Resuming training at step 8" in caplog.text
    assert_has_all_that_it_learned(saved_model.load("fast"), stored)
    # The run keeps its own candidates, among which the last photograph has a doubtful person.
    assert_same(*([r for r in own if "2.png" not in r[0]] for own in (predict("fast"), opened)))
    assert_same(predict("exported", "--caption-model=siglip"), opened)


@pytest.mark.parametrize("release", ["0.3.0"], indirect=True)
def test_an_export_of_fast_opens_without_the_tokenizer_that_it_lacks(monkeypatch, hub):
    known = phrases.known_phrases()  # the package ships their vectors for the default SigLIP
    vectors = dict(zip(known, siglip.embed_phrases("siglip", known), strict=True))
    monkeypatch.setattr(shipped, "phrase_vectors", lambda _: vectors)
    whole = predict("fast")
    elsewhere = pathlib.Path("siglip").rename("elsewhere")
    stored = safetensors.numpy.load_file("exported/weights.safetensors")
    assert_has_all_that_it_learned(saved_model.load("exported"), stored)
    ours = predict("exported")
    assert [row[:2] for row in ours] == [row[:2] for row in whole]
    assert np.corrcoef([[np.log(row[2]) for row in own] for own in (ours, whole)])[0, 1] > 0.8
    hub[default.SIGLIP] = elsewhere  # a new phrase needs the published one
    assert {row[1] for row in predict("exported", "--find", "polish a ball")} == {"polish"}


def test_the_model_exports_and_predicts_the_same():
    path = pathlib.Path("run/model/rbpasta.json")
    description = json.loads(path.read_text())
    description["config"]["detector"]["name"] = ""  # so that nothing is downloaded
    path.write_text(json.dumps(description))
    cli.main(["export", "--workdir=run", "--output=model"])
    assert_same(predict("model"), scores("run"))
