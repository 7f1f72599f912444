"""Each archive here holds a tiny synthetic dataset, and a run on it, as a release stored them."""

import csv
import dataclasses
import json
import pathlib
import tarfile

import numpy as np
import pytest

from rbpasta_jax import cli, run
from rbpasta_jax.configuration import load_config
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.saved_model import SavedModel
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.prepare import prepare

OPTIONS = ["data.source=source", "detector.pose=", "train.steps=8", "train.validations=0"]
OPTIONS += ["train.learning_rate=0.03"]
OPTIONS += [f"model.{name}_width=4" for name in ("part", "attention", "reasoner", "instance")]


@pytest.fixture(autouse=True, params=["0.1.0"])
def release(request, tmp_path, monkeypatch):
    with tarfile.open(pathlib.Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def scores(folder):
    with open(f"{folder}/predictions.csv") as file:
        return sorted((r["image"], r["verb"], float(r["score"])) for r in csv.DictReader(file))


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


def test_the_run_resumes_with_its_own_weights_and_losses(caplog, monkeypatch):
    monkeypatch.setitem(fusion.DEFAULT_WEIGHTS, fusion.VERB_SHARE, 0)  # a later factor
    options = [*OPTIONS, "train.soft_matches=True"]  # as today's `fast` has it
    stored, config = scores("run"), load_config("demo", [f"--config.{item}" for item in options])
    with caplog.at_level("INFO", "rbpasta_jax"):
        run.train_and_evaluate(config, "run", report=False)
    assert "Resuming training at step 8" in caplog.text
    assert_same(scores("run"), stored)
    assert not SavedModel.load("run").config.train.soft_matches


def test_the_model_exports_and_predicts_the_same():
    path = pathlib.Path("run/model/rbpasta.json")
    description = json.loads(path.read_text())
    description["config"]["detector"]["name"] = ""  # so that nothing is downloaded
    path.write_text(json.dumps(description))
    cli.main(["export", "--workdir=run", "--output=model"])
    given = [f"--{kind}=source/{kind}_test.json" for kind in ("detections", "keypoints")]
    options = ["--workdir=model", "--output=out", "--top=1000", "--no-drawings"]
    cli.main(["predict", "source/images/test", *given, *options])
    assert_same(scores("out"), scores("run"))
