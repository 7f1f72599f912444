"""One way from a photograph to a score, whose work is done once."""

import json
import shutil

import jax
import numpy as np
import pytest

from rbpasta_jax import Predictor, cluster, run
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.boxes_and_poses import FindBoxes, available_pose_model
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.stages.region_features import DescribeRegions
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training import experiment
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.split_scores import score
from tests.stand_ins import ColourDetector, edit_json, picture, read_rows, write_labelled_pictures
from tfds_hicodet.errors import InputError

VITPOSE = "usyd-community/vitpose-base-simple"


@pytest.fixture
def bare(tiny_config, tmp_path):
    """Runs on photographs without detections or poses, and takes no training step."""
    source = write_labelled_pictures(tmp_path / "source")
    options = [f"data.source={source}", f"data.cache_dir={tmp_path / 'cache'}", "train.steps=0"]

    def finish(name, *overrides):
        config = tiny_config(*options, "data.validation_share=0", *overrides)
        return run.train_and_evaluate(config, tmp_path / name, report=False)

    return finish


def test_predict_validation_and_the_test_split_score_a_photograph_alike(
    demo_run, tiny_config, source, workdir, monkeypatch
):
    for kind in "instances", "detections", "keypoints":
        shutil.copyfile(source / f"{kind}_train.json", source / f"{kind}_test.json")
    shutil.copytree(source / "images/train", source / "images/test", dirs_exist_ok=True)
    scored = {}

    def watch(pipeline, split, images):
        return scored.setdefault(split.name, (score(pipeline, split, images), split, images))[0]

    monkeypatch.setattr("rbpasta_jax.training.assessment.score", watch)
    run.train_and_evaluate(tiny_config(f"data.source={source}"), workdir, report=False)
    predictor, (validated, split, images) = Predictor(workdir, top=1000), scored["train"]
    found, rows = (
        predictor.model.predictions(*validated.batches),
        read_rows(workdir / "predictions.csv"),
    )
    assert len(images) == 9
    for place, record in enumerate(split.records[image] for image in images):
        photograph = Photograph.of(source / "images/test" / record.name)
        photograph.detections, photograph.poses = record.detections, record.poses
        predicted = [one.score for one in predictor(photograph).interactions][::-1]
        tested = sorted(float(row["score"]) for row in rows if row["image"] == record.name)
        np.testing.assert_allclose(sorted(found.scores[found.images == place]), tested, rtol=1e-3)
        np.testing.assert_allclose(predicted, tested, rtol=1e-3)


def test_a_corrected_label_costs_nothing_and_ten_photographs_cost_ten(
    bare, colour_detector, calls, tmp_path
):
    detected, described = calls(FindBoxes), calls(DescribeRegions)
    before = bare("first", "detector.pose=")
    assert len(detected) == len(described) == 8

    labels = tmp_path / "source/labels.csv"
    labels.write_text(
        labels.read_text().replace("2.png,hold,sports_ball,16", "2.png,kick,sports_ball,18")
    )
    assert bare("corrected", "detector.pose=")["pairs_trained_on"] != before["pairs_trained_on"]
    assert len(detected) == len(described) == 8

    shutil.rmtree(tmp_path / "source")
    write_labelled_pictures(tmp_path / "source", count=18)
    bare("more", "detector.pose=")
    assert len(detected) == len(described) == 18


def test_a_registered_detector_predicts_at_the_size_that_it_was_evaluated_at(
    bare, own_pieces, hub, tmp_path
):
    sizes = []

    @own_pieces.detector("colours")
    def colours(name, *, size, **options):
        sizes.append(size)
        return ColourDetector(name)

    bare("run", "detector.kind=colours", "detector.size=321")
    best = Predictor(tmp_path / "run")(tmp_path / "source/images/0.png").interactions[0]
    rows = [row for row in read_rows(tmp_path / "run/predictions.csv") if row["image"] == "0.png"]
    assert best.score == pytest.approx(max(float(row["score"]) for row in rows), rel=1e-3)
    Predictor(tmp_path / "run", detector_size=64)(picture())
    assert sizes == [321, 321, 64]

    del own_pieces.detector.pieces["colours"]
    with pytest.raises(InputError, match=r"@register\.detector\('colours'\)"):
        Predictor(tmp_path / "run")


def test_raised_caps_train_on_a_whole_crowd_in_rows_of_the_usual_shape(tiny_config, source):
    def add_crowd(found):
        boxes = [[16 * (i % 10), 20 * (i // 10), 10, 15] for i in range(60)]
        found += [{"image_id": 0, "category_id": "person", "bbox": b, "score": 0.99} for b in boxes]

    def table(*overrides):
        config = tiny_config(
            f"data.source={source}", "backbone.name=", "data.validation_share=0", *overrides
        )
        own = Experiment(Settings.of(config))
        pairs = [len(scene.pairs) for scene in own._scenes.values()]
        rows = next(own.batches().feeds([range(1)], cluster.make_mesh(1))).rows
        assert rows.layout.links.valid.sum() == sum(pairs)
        return max(pairs), [leaf.shape[1:] for leaf in jax.tree.leaves(rows)]

    edit_json(source / "detections_train.json", add_crowd)
    (few, usual), (many, shapes) = table(), table("candidates.max_people=100")
    assert few <= 8 * 19 and many >= 60 * 59 and shapes == usual


@pytest.fixture
def network(hub, tiny, colour_detector):
    """Switches whether the default pose model can be had, as for a new process."""

    def switch(is_up):
        hub.clear()
        hub.update({VITPOSE: tiny / "vitpose"} if is_up else {})
        available_pose_model.cache_clear()

    return switch


def test_a_run_that_began_without_poses_stays_without(bare, network, tmp_path):
    network(False)
    first = bare("run")
    assert json.loads((tmp_path / "run/run.json").read_text())["pose model"] == ""
    network(True)
    assert bare("run") == first and first["sources"]["poses"] == "none"
    assert not Predictor(tmp_path / "run")(picture()).interactions[0].part_boxes
    assert saved_model.load(tmp_path / "run").settings.detector.pose == ""


def test_a_run_that_began_with_poses_does_not_go_on_without(bare, network, tmp_path):
    network(True)
    first = bare("run")
    assert json.loads((tmp_path / "run/run.json").read_text())["pose model"] == VITPOSE
    network(False)
    with pytest.raises(InputError, match=f"{VITPOSE} is not a folder and could not be fetched"):
        bare("run")
    network(True)
    assert bare("run") == first and first["sources"]["poses"] == VITPOSE


def test_every_host_takes_the_first_ones_decision_on_poses(network, monkeypatch):
    monkeypatch.setattr(experiment.cluster, "is_writer", lambda: False)
    monkeypatch.setattr(experiment.cluster, "gather", lambda own: [decided, own])
    network(True)
    for decided in "", VITPOSE:
        assert experiment.settle_poses(VITPOSE, None) == decided
    network(False)
    with pytest.raises(InputError, match="could not be fetched"):
        experiment.settle_poses(VITPOSE, None)
