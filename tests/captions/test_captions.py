import csv
import json
import shutil
import types

import numpy as np
import pytest

import rbpasta_jax
from rbpasta_jax import cli, run
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.pretrained import siglip
from rbpasta_jax.prior.phrases import captions_of
from rbpasta_jax.scoring import fusion
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages import box_vectors
from rbpasta_jax.training.experiment import Experiment
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def captioned(demo_run, tiny_config, siglip_folder, tmp_path_factory):
    """The demo's trained network, assessed again with a caption model."""
    folder = tmp_path_factory.mktemp("captioned")
    source = shutil.copytree(siglip_folder, folder / "siglip")
    workdir = shutil.copytree(demo_run.workdir, folder / "run")
    config = tiny_config(f"fusion.caption_model={source}")
    metrics = run.train_and_evaluate(config, workdir)
    return types.SimpleNamespace(workdir=workdir, config=config, metrics=metrics, source=source)


def scores(path):
    """Each image's best twenty."""
    found = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        found.setdefault(row["image"], []).append(float(row["score"]))
    return np.concatenate([sorted(found[image])[-20:] for image in sorted(found)])


def test_captions_change_the_fusion_and_not_the_training(captioned, demo_run):
    pieces = dict(captioned.metrics["pieces"])
    assert pieces.pop("captions") != pieces["detector"]
    assert pieces == demo_run.metrics["pieces"]
    assert captioned.metrics["default"] != demo_run.metrics["default"]
    assert "Captions" in (captioned.workdir / "report.html").read_text()


def test_each_triplet_gets_the_match_of_its_own_object_and_class(captioned):
    options = {"fusion.other_captions": False, "model.dtype": "float32"}
    experiment = Experiment(Settings.of(captioned.config).changed(options))
    pipeline, photographs = (
        experiment.untrained,
        list(map(experiment.test_split.photograph, [7, 2, 11])),
    )
    triplets = pipeline.triplets(photographs, dict(enumerate(pipeline.scenes(photographs))))
    tower, listed = siglip.ImageTower(captioned.source, "float32"), triplets.scores().unscored
    vectors = siglip.embed_phrases(captioned.source, captions_of(pipeline.model.vocabulary))
    for row in np.random.default_rng(0).permutation(len(triplets.pairs))[:6]:
        photograph = photographs[listed.images[row]]
        boxes = np.array([[0, 0, 1, 1], listed.object_boxes[row] / np.tile(photograph.size, 2)])
        maps = box_vectors.feature_maps(tower.trunk, photograph.resized((16, 16))[None])
        logits = np.asarray(box_vectors._embed(tower, maps, boxes[None])[0], float) @ vectors.T
        odds = np.exp(logits.mean(0) / captioned.config.fusion.caption_temperature)
        expected = np.log(odds[listed.classes[row]] / odds.sum())
        assert triplets.log_scores["caption"][row] == pytest.approx(expected, abs=1e-2)


def test_making_up_for_the_vocabularys_size_keeps_the_ranking_and_the_range():
    logs = np.log(np.linspace(1e-3, 1, 50, dtype="f"))
    unscored = Predictions(*[logs] * len(Predictions._fields))
    model = Model(None, types.SimpleNamespace(classes=range(400)), None, {})
    scores = model.predictions(
        fusion.Scores(unscored, {"caption": logs}, {"caption": 1}, None)
    ).scores
    assert (np.diff(scores) > 0).all() and scores[-1] == 1
    assert np.interp(np.log(0.05), logs, scores) == pytest.approx(0.5, abs=0.03)


def test_an_export_repeats_the_run_without_the_original_model(captioned, demo_run, tmp_path):
    workdir = shutil.copytree(captioned.workdir / "model", tmp_path / "run")
    source = shutil.copytree(captioned.source, tmp_path / "siglip")
    description = json.loads((workdir / "rbpasta.json").read_text())
    description["config"]["detector"] |= {"name": "", "pose": ""}
    description["config"]["fusion"]["caption_model"] = str(source)
    (workdir / "rbpasta.json").write_text(json.dumps(description))
    cli.main(["export", f"--workdir={workdir}", f"--output={tmp_path / 'model'}"])
    assert str(tmp_path) not in (tmp_path / "model/rbpasta.json").read_text()

    (source / "config.json").write_text((source / "config.json").read_text() + " ")
    with pytest.raises(InputError, match="siglip no longer has the weights"):
        rbpasta_jax.Predictor(workdir)

    data = demo_run.source
    given = [f"--{kind}={data}/{kind}_test.json" for kind in ("detections", "keypoints")]
    folders = [f"--workdir={tmp_path / 'model'}", f"--output={tmp_path / 'out'}"]
    cli.main(["predict", str(data / "images/test"), *given, *folders, "--no-drawings"])
    np.testing.assert_allclose(
        scores(tmp_path / "out/predictions.csv"),
        scores(captioned.workdir / "predictions.csv"),
        rtol=1e-2,
    )


def test_captions_are_plain_words():
    vocabulary = Vocabulary(("sit_on", "no_interaction"), ("dining_table",), ((0, 0), (1, 0)))
    assert captions_of(vocabulary) == [
        "person sit on dining table",
        "person and dining table",
    ]


def test_a_phrase_gets_one_vector_in_any_batch_and_a_long_one_is_cut(siglip_folder):
    phrases = ["person hold ball", "person kick ball", "hug " * 8, "hug " * 8 + "ball"]
    vectors = siglip.embed_phrases(siglip_folder, phrases * 5)
    np.testing.assert_allclose(vectors, np.tile(vectors[:4], (5, 1)), atol=1e-3)
    np.testing.assert_allclose(vectors[2], vectors[3], atol=1e-3)
    assert np.abs(vectors[0] - vectors[1]).max() > 0.1


@pytest.mark.parametrize(
    ("missing", "message"), [("tokenizer.json", "has no tokenizer.json"), (None, "type siglip")]
)
def test_an_unfit_model_is_refused_before_training(
    tiny_config, siglip_folder, tiny, tmp_path, missing, message
):
    source, cache = tiny / "detr", f"data.cache_dir={tmp_path}"
    if missing:
        source = shutil.copytree(siglip_folder, tmp_path / "siglip")
        (source / missing).unlink()
    with pytest.raises(InputError, match=message):
        Experiment(Settings.of(tiny_config(f"fusion.caption_model={source}", cache)))


def test_a_tokenizer_without_its_padding_is_refused(siglip_folder, tmp_path):
    source = shutil.copytree(siglip_folder, tmp_path / "siglip")
    (source / "tokenizer_config.json").write_text("{}")
    with pytest.raises(InputError, match="names no pad_token"):
        siglip.embed_phrases(source, ["person"])
