"""No training, on a tiny SigLIP and OWL-ViT and a stand-in for DETR."""

import json
import pathlib
import shutil

import numpy as np
import pytest

from rbpasta_jax import Predictor, cli, run
from rbpasta_jax.configs import default
from rbpasta_jax.configuration import load_config
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.pretrained import owlvit
from rbpasta_jax.prior import shipped
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.new_objects import ProposeBoxes
from rbpasta_jax.stages.views import EmbedPhrases
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.inputs import Inputs
from tests.stand_ins import (
    SMALL,
    ColourDetector,
    edit_json,
    flags,
    picture,
    read_rows,
    write_labelled_pictures,
)
from tfds_hicodet import hico
from tfds_hicodet.body import PARTS

DETR = "facebook/detr-resnet-50"


def name_labels(folder, labels):
    edit_json(folder / "config.json", lambda own: own.update(id2label=dict(enumerate(labels))))


@pytest.fixture(autouse=True)
def networks(hub, siglip_folder, owlvit_folder, tiny, own_pieces, monkeypatch):
    """Under the default names. The stand-in knows COCO's objects and has files, as DETR has."""
    labels = tuple(dict.fromkeys([*ColourDetector.labels, *hico.coco_objects().values()]))
    own_pieces.detector.pieces["detr"] = own_pieces.Piece(ColourDetector, 1, "")
    name_labels(tiny / "detr", labels)
    hub.update({default.SIGLIP: siglip_folder, owlvit.NAME: owlvit_folder, DETR: tiny / "detr"})
    monkeypatch.chdir(tiny)
    picture().save("a.png")


def predict(*words):
    cli.main(["predict", "a.png", "--output=out", *words])
    (result,) = json.loads(pathlib.Path("out/predictions.json").read_text())["images"]
    boxed = (one for one in result["interactions"] if one["object_box"])
    return {(one["verb"], one["object"]): one for one in boxed}


def copies(folder):
    return {path.name for path in pathlib.Path(folder).iterdir() if path.is_dir()}


def test_by_default_it_knows_hico_dets_interactions_and_needs_no_owlvit(hub):
    del hub[owlvit.NAME]
    found = predict()
    known = {names for names in hico.vocabulary().class_names if names[1] == "sports_ball"}
    assert found.keys() == known - {("no_interaction", "sports_ball")}
    assert all(0 < one["score"] < 1 for one in found.values())
    assert found["kick", "sports_ball"]["object_box"] == [64, 84, 96, 108]
    assert "kick" in found["kick", "sports_ball"]["part_states"]["foot"]


def test_find_gives_only_those_and_a_verb_without_a_rule_borrows_none():
    found = predict("--find", "kick sports_ball", "juggle sports ball", "ride horse")
    assert found.keys() == {("kick", "sports_ball"), ("juggle", "sports_ball")}
    assert set(found["juggle", "sports_ball"]["rule"].values()) == {1}
    assert min(found["kick", "sports_ball"]["rule"].values()) < 1


@pytest.mark.parametrize("phrase", ["ride bicycle", "hold tuba"])
def test_people_without_the_wanted_object_give_a_reason(phrase):
    people = [("person", (0, 0, 30, 90)), ("person", (40, 0, 70, 90))]
    prediction = Predictor(find=phrase, caption_model="")("a.png", people)
    assert not prediction.interactions and prediction.reason.endswith(f"no {phrase.split()[1]}")


def test_own_rules_replace_only_their_rows():
    find = ["--find", "kick sports_ball", "juggle sports_ball", "hold sports_ball"]
    before, rule = predict(*find), ",".join("01"[part == "head"] for part in PARTS)
    lines = [f"verb,object,{','.join(PARTS)}", f"kick,*,{rule}", f"juggle,sports_ball,{rule}"]
    pathlib.Path("rules.csv").write_text("\n".join(lines))
    after = predict(*find, "--rules=rules.csv")
    for verb in "kick", "juggle":
        assert after[verb, "sports_ball"]["rule"] == {p: float(p == "head") for p in PARTS}
    assert after["hold", "sports_ball"]["rule"] == before["hold", "sports_ball"]["rule"]
    assert (
        after["kick", "sports_ball"]["score"] < before["kick", "sports_ball"]["score"]
    )  # at a foot


def test_owlvit_runs_only_for_an_object_outside_coco(calls):
    proposed = calls(ProposeBoxes)
    assert predict("--find", "kick sports_ball") and not proposed
    found = predict("--find", "kick sports_ball", "hold tuba", "--top=99")
    assert len(proposed) == 1 and found.keys() == {("kick", "sports_ball"), ("hold", "tuba")}
    assert found["hold", "tuba"]["human_box"] == [16, 24, 64, 108]  # people still come from DETR

    def detect(*objects):
        cli.main(["detect", "a.png", "--output=found.json", "--objects", *objects])
        return {row["category_name"] for row in json.loads(pathlib.Path("found.json").read_text())}

    assert detect("horse") == {"person", "sports_ball"} and len(proposed) == 1
    assert detect("Tuba") == {"person", "sports_ball", "tuba"} and len(proposed) == 2
    given = predict("--find", "hold tuba", "--detections=found.json")
    assert given.keys() == {("hold", "tuba")} and len(proposed) == 2


def test_a_name_that_only_fills_a_gap_in_detrs_labels_goes_to_owlvit(tiny, calls):
    name_labels(tiny / "detr", [hico.coco_objects().get(id_, "hat") for id_ in range(91)])
    picture(background="blue", ball="white").save("a.png")  # the second label is COCO's person
    proposed = calls(ProposeBoxes)
    predict("--find", "wear hat")
    assert len(proposed) == 1
    cli.main(["detect", "a.png", "--output=found.json", "--objects", "hat"])
    found = json.loads(pathlib.Path("found.json").read_text())
    assert {row["category_name"] for row in found} == {"person", "hat"}


@pytest.mark.parametrize(("thing", "more"), [("sports_ball", set()), ("tuba", {"open_detector"})])
def test_an_export_holds_only_the_used_networks_and_works_offline(hub, tiny, thing, more):
    find = ["--find", f"juggle {thing}", f"hold {thing}"]
    expected = predict(*find)
    cli.main(["export", "--output=model", *find])
    assert copies("model") == {"captions", "detector"} | more
    assert str(tiny.parent) not in pathlib.Path("model/rbpasta.json").read_text()
    hub.clear()
    assert len(expected) == 2 and predict("--workdir=model") == expected
    cli.main(["export", "--workdir=model", "--output=again"])
    assert predict("--workdir=again") == expected


@pytest.mark.parametrize(
    ("name", "option"),
    [(default.SIGLIP, "--caption-model"), (DETR, "--detector"), (owlvit.NAME, "--open-detector")],
)
def test_without_a_network_the_error_names_the_option_that_mends_it(hub, name, option):
    folder = hub.pop(name)
    with pytest.raises(SystemExit, match=f"{name} .* give {option} .*a folder"):
        predict("--find", "hold tuba")
    assert predict("--find", "hold tuba", f"{option}={folder}")


def test_the_shipped_prior_is_small_and_gives_credit():
    assert shipped.PATH.stat().st_size <= 4_000_000
    assert b"HICO-DET" in shipped.PATH.read_bytes() and b"HAKE" in shipped.PATH.read_bytes()


def train(tmp_path, thing, ball, *overrides):
    source = write_labelled_pictures(tmp_path / "source", thing, ball)
    options = [f"data.source={source}", f"data.cache_dir={tmp_path / 'cache'}", "backbone.name="]
    config = load_config("fast", flags(*options, "detector.pose=", "data.folds=0", *overrides))
    return run.train_and_evaluate(config, "run")


def test_the_main_job_needs_no_owlvit_for_cocos_objects(hub, tmp_path):
    del hub[owlvit.NAME]
    metrics = train(tmp_path, "sports_ball", "blue", "train.steps=0")
    assert metrics["untrained"]["default"]["full"] >= 50
    cli.main(["export", "--workdir=run", "--output=model"])
    assert copies("model") == {"captions", "detector"}


def test_a_study_tests_the_untrained_model_once_for_each_thing_that_it_knows(tmp_path):
    source, inputs = write_labelled_pictures(tmp_path / "source", "sports_ball", "blue"), Inputs()

    def untrained(*overrides):
        options = [
            f"data.source={source}",
            "data.folds=0",
            "backbone.name=",
            "detector.pose=",
            *overrides,
        ]
        own = Experiment(Settings.of(load_config("fast", flags(*options))), inputs)
        truth = Truth.from_records(own.test_split.records, own.dataset.vocabulary)
        return own.test_untrained(truth)

    first = untrained()
    assert untrained("rules.table=none") is not first is not untrained("candidates.nms_iou=0.3")
    assert untrained("seed=1", "data.pairs_per_verb=1") is first


def test_another_tokenizer_renews_the_phrases(siglip_folder, tmp_path):
    stage = EmbedPhrases(str(shutil.copytree(siglip_folder, tmp_path / "siglip")))
    before = stage.fingerprint()
    with (tmp_path / "siglip/tokenizer.json").open("a") as file:
        file.write(" ")
    assert stage.fingerprint() != before


def test_a_trained_model_finds_its_own_object_with_its_correction(hub, tmp_path, monkeypatch):
    def propose(stage, photographs, real=ProposeBoxes.__call__):
        found = real(stage, photographs)
        for boxes, _ in found:
            boxes[3] = 64, 84, 96, 108  # seeded weights would never find the labelled box
        return found

    monkeypatch.setattr(ProposeBoxes, "__call__", propose)
    train(tmp_path, "tuba", "green", "train.steps=4", *SMALL)
    rows = [row for row in read_rows(tmp_path / "run/predictions.csv") if row["image"] == "0.png"]
    cli.main(["export", "--workdir=run", "--output=model"])
    hub.clear()
    predictor = Predictor("model", top=1000)
    prediction = predictor("source/images/0.png")
    np.testing.assert_allclose(
        [one.score for one in prediction.interactions if one.object_box],
        sorted((float(row["score"]) for row in rows), reverse=True),
        rtol=1e-3,
    )

    pipeline, tables = Pipeline(saved_model.load("model")), dict(predictor.model.tables)
    del tables["open_correction"]
    (corrected,), (plain,) = (
        own.scenes([prediction.photograph]) for own in (pipeline, pipeline.changed(tables=tables))
    )
    assert corrected.things.scores.tolist() != plain.things.scores.tolist()
