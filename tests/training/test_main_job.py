import json
import shutil

import numpy as np
import pytest
from etils import epath

from rbpasta_jax import cli, main, run
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.inference import fusion
from rbpasta_jax.training.experiment import Experiment


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def workdir(demo_run, tmp_path):
    return shutil.copytree(demo_run.workdir, tmp_path / "run")


@pytest.fixture
def source(tiny_source, tmp_path):
    return shutil.copytree(tiny_source, tmp_path / "source")


@pytest.fixture
def failure(tiny_options):
    def message(workdir, *overrides):
        with pytest.raises(SystemExit) as stop:
            main.main(
                [f"--workdir={workdir}", *tiny_options, *(f"--config.{o}" for o in overrides)]
            )
        assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
        return stop.value.code

    return message


def test_the_demo_learns_and_the_parts_earn_it(demo_run):
    pieces = {name: piece["default"]["full"] for name, piece in demo_run.metrics["pieces"].items()}
    assert demo_run.metrics["default"]["full"] > pieces["detector"] + 40
    assert pieces["parts"] > pieces["instance"] + 10
    assert list(demo_run.workdir.glob("events.out.tfevents.*"))


def test_evaluate_gives_the_same_metrics(demo_run, tmp_path):
    files = [
        demo_run.workdir / "predictions.csv",
        "--annotations",
        demo_run.source / "instances_test.json",
    ]
    cli.main(["evaluate", *map(str, files), "--output", str(tmp_path / "metrics.json")])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert all(metrics[key] == demo_run.metrics[key] for key in ("default", "known_object"))


@pytest.mark.parametrize("change", [list.reverse, lambda rows: [row.clear() for row in rows]])
def test_test_labels_change_no_score(demo_run, tiny_config, workdir, source, change):
    edit_json(source / "instances_test.json", lambda content: change(content["annotation"]))
    metrics = run.train_and_evaluate(tiny_config(f"data.source={source}"), workdir, report=False)
    assert metrics["default"] != demo_run.metrics["default"]
    assert (workdir / "predictions.csv").read_bytes() == (
        demo_run.workdir / "predictions.csv"
    ).read_bytes()


def test_training_without_the_cache_gives_the_same_numbers(demo_run, tiny_config, tmp_path):
    metrics = run.train_and_evaluate(
        tiny_config("data.cache_features=False"), tmp_path, report=False
    )
    assert metrics == demo_run.metrics


def test_the_cache_follows_pixels_boxes_and_preprocessing(tiny_config, source):
    def features(*overrides):
        experiment = Experiment(tiny_config(f"data.source={source}", *overrides))
        return experiment.features(experiment.test_split)([0])[0].thing.tobytes()

    seen = [features(), features("backbone.canvas=(64,96)"), features("candidates.max_objects=1")]
    first, second = sorted((source / "images" / "test").iterdir())[:2]
    shutil.copyfile(second, first)
    seen.append(features())
    edit_json(source / "detections_test.json", lambda found: found[0].update(bbox=[1, 1, 30, 30]))
    assert len({*seen, features()}) == 5


def test_a_class_without_examples_ranks_above_chance_from_its_rule(tiny_config, demo_run, tmp_path):
    """One class of each verb is withheld, and no weight is shared within a verb."""
    withheld = {entry["verb"]: entry["object"] for entry in demo_run.metrics["classes"]}
    (tmp_path / "unseen.csv").write_text(
        "verb,object\n" + "\n".join(map(",".join, withheld.items()))
    )
    experiment = Experiment(
        tiny_config(f"data.unseen={tmp_path / 'unseen.csv'}", "model.share_verbs=False")
    )
    assert not experiment.selection.class_counts[list(experiment.unseen)].any()
    network, _ = experiment.train(epath.Path(tmp_path / "run"))
    test = experiment.test_split
    triplets = fusion.list_triplets(
        experiment.score(network, test, range(len(test))), experiment.vocabulary
    )

    def unseen_map(predictions):
        return evaluate(predictions, test.truth, unseen=experiment.unseen)["default"]["unseen"]

    from_rule, rng = triplets.fuse({"parts": 1.0}), np.random.default_rng(0)
    chance = [
        unseen_map(from_rule._replace(scores=rng.permutation(from_rule.scores))) for _ in range(200)
    ]
    assert unseen_map(from_rule) > np.percentile(chance, 99)


def test_another_models_predictions_are_fused_in(demo_run, tiny_config, workdir):
    config = tiny_config(f"fusion.external={demo_run.workdir / 'predictions.csv'}")
    metrics = run.train_and_evaluate(config, workdir, report=False)
    assert "external" in metrics["fusion"] and "joint" not in metrics["fusion"]
    assert (
        metrics["pieces"]["instance"]["default"]["full"] > demo_run.metrics["default"]["full"] - 10
    )


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("data.source=nowhere", "nowhere"),
        ("rules.table=missing.csv", "missing.csv"),
        ("train.learning_rat=1", "Did you mean train.learning_rate?"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("train.batch_rows=0", "must be positive"),
        ("model.reasoner=forest", "Choose from linear"),
        ("seed=5", "its seed differs (0 there, 5 here)"),
        ("rules.table=none", "its rule table differs"),
    ],
)
def test_bad_input_gives_one_message_and_harms_nothing(failure, workdir, override, expected):
    before = snapshot(workdir / "checkpoints")
    assert expected in failure(workdir, override)
    assert snapshot(workdir / "checkpoints") == before


def test_another_vocabulary_is_refused(failure, workdir, source):
    for split in "train", "test":
        edit_json(source / f"instances_{split}.json", lambda content: content["verbs"].reverse())
    assert "its vocabulary differs" in failure(workdir, f"data.source={source}")


def test_a_non_finite_loss_stops_the_run_before_it_is_saved(failure, workdir, monkeypatch):
    from rbpasta_jax.training.batches import Batches

    def poisoned(self, step, rows, load=Batches.load):
        batch = load(self, step, rows)
        batch.regions.union[:] = np.nan
        return batch

    monkeypatch.setattr(Batches, "load", poisoned)
    shutil.rmtree(workdir / "checkpoints" / "60")
    before = snapshot(workdir / "checkpoints")
    assert "non-finite by step 60" in failure(workdir)
    assert snapshot(workdir / "checkpoints") == before


def test_a_second_job_on_a_live_workdir_is_refused(failure, workdir):
    with run.workdir.exclusive(epath.Path(workdir)):
        assert "another job is running" in failure(workdir)


def test_a_damaged_checkpoint_falls_back_and_says_so(demo_run, workdir, caplog):
    files = [path for path in (workdir / "checkpoints/60/state").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    assert run.train_and_evaluate(demo_run.config, workdir, report=False) == demo_run.metrics
    assert "Checkpoint 60 is damaged" in caplog.text and "at step 40" in caplog.text
