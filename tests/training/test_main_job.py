import errno
import functools
import json
import os
import pathlib
import shutil

import numpy as np
import pytest
from etils import epath

from rbpasta_jax import cli, run
from rbpasta_jax.evaluation.predictions import Predictions, write_csv
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.rules.table import load_table, write_table
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.settings import Settings
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.rows import Rows
from rbpasta_jax.training.split_scores import measure, score
from rbpasta_jax.training.splits import Split, open_dataset
from tests.stand_ins import assert_close, edit_json, flip_a_bit, snapshot
from tfds_hicodet import locks
from tfds_hicodet.errors import InputError


def test_the_demo_beats_the_untrained_scorer_and_so_does_each_stream(demo_run):
    metrics, model = demo_run.metrics, saved_model.load(demo_run.workdir)
    untrained = metrics["untrained"]["default"]["full"]
    assert metrics["default"]["full"] > untrained + 25
    assert metrics["verdict"]["outcome"] == "helped"
    assert list(demo_run.workdir.glob("events.out.tfevents.*"))

    test = Split(open_dataset(model.settings.data), "test")
    truth, pipeline = Truth.from_records(test.records, model.vocabulary), Pipeline(model)
    batches = score(pipeline, test, range(len(test.records))).batches
    scorer, parts, joint = (
        measure(model, batches, truth, {"knowledge": 1} | added).compute()["default"]["full"]
        for added in ({}, {"parts": 1}, {"joint": 1})
    )
    assert scorer == pytest.approx(untrained, abs=0.5)
    assert min(parts, joint) > scorer + 20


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


@pytest.mark.parametrize("option", ["data.cache_features=False", "data.table_gb=0"])
def test_uncached_and_streamed_training_give_the_tables_numbers(
    demo_run, tiny_config, tmp_path, option
):
    config = tiny_config(option)
    assert Experiment(Settings.of(config)).batches().has_table == ("table" not in option)
    metrics = run.train_and_evaluate(config, tmp_path, report=False)
    if "table" in option:  # another program, whose sums may run in another order
        assert_close(metrics, demo_run.metrics)
    else:
        assert metrics == demo_run.metrics


def test_the_cache_follows_pixels_boxes_and_preprocessing(tiny_config, source):
    def features(*overrides):
        experiment = Experiment(Settings.of(tiny_config(f"data.source={source}", *overrides)))
        pipeline, photographs = experiment.untrained, [experiment.test_split.photograph(0)]
        return pipeline.features(photographs, pipeline.scenes(photographs))[0].thing.tobytes()

    seen = [features(), features("backbone.canvas=(64,96)"), features("candidates.min_score=0.9")]
    first, second = sorted((source / "images" / "test").iterdir())[:2]
    shutil.copyfile(second, first)
    seen.append(features())
    edit_json(source / "detections_test.json", lambda found: found[0].update(bbox=[1, 1, 30, 30]))
    assert len({*seen, features()}) == 5


def test_a_class_without_examples_gains_from_its_rule_and_from_its_verb(
    tiny_config, demo_run, tmp_path
):
    """One class of each verb is withheld."""
    withheld = {entry["verb"]: entry["object"] for entry in demo_run.metrics["classes"]}
    (tmp_path / "unseen.csv").write_text(
        "verb,object\n" + "\n".join(map(",".join, withheld.items()))
    )
    experiment = Experiment(Settings.of(tiny_config(f"data.unseen={tmp_path / 'unseen.csv'}")))
    assert not experiment.labels.class_counts[list(experiment.unseen)].any()
    test, untrained = experiment.test_split, experiment.untrained
    truth = Truth.from_records(test.records, untrained.model.vocabulary)

    def unseen_map(pipeline):
        batches = score(pipeline, test, range(len(test.records))).batches
        metrics = measure(pipeline.model, batches, truth, unseen=experiment.unseen).compute()
        return metrics["default"]["unseen"]

    # The rule reaches the scorer by contact, whose fitted weight is small and may move.
    trusting = untrained.changed(scorer=untrained.model.scorer | {"contact": 1})
    unruled = trusting.changed(rules=np.ones_like(untrained.model.rules))
    trained, _ = experiment.train(epath.Path(tmp_path / "run"))
    assert unseen_map(trusting) > unseen_map(unruled)
    assert unseen_map(trained) > unseen_map(untrained) + 20


def test_weights_fitted_on_validation_are_saved_with_the_model(tiny_config, workdir):
    kept, fitted = (
        run.train_and_evaluate(tiny_config(*options), workdir, report=False)["fusion"]
        for options in (["fusion.fit=False"], ["fusion.fit=True", "fusion.fit_from=0"])
    )
    assert kept != fitted == saved_model.load(workdir).fusion


def test_another_models_predictions_are_fused_in(demo_run, tiny_config, workdir, tmp_path):
    """The other model is always right."""
    dataset = open_dataset(Settings.of(demo_run.config).data)
    truth = Truth.from_records(Split(dataset, "test").records, dataset.vocabulary)
    sure = np.ones(len(truth.classes))
    right = Predictions(truth.images, truth.classes, sure, truth.human_boxes, truth.object_boxes)
    write_csv(path := tmp_path / "other.csv", right, truth.image_names, dataset.vocabulary)
    metrics = run.train_and_evaluate(tiny_config(f"fusion.external={path}"), workdir, report=False)
    assert "external" in metrics["fusion"] and "joint" not in metrics["fusion"]
    assert metrics["default"]["full"] > demo_run.metrics["default"]["full"] + 5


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
    def poisoned(self, row, canvas, load=Rows.load):
        batch = load(self, row, canvas)
        batch.regions.union[:] = np.nan
        return batch

    monkeypatch.setattr(Rows, "load", poisoned)
    shutil.rmtree(workdir / "checkpoints" / "60")
    before = snapshot(workdir / "checkpoints")
    assert "non-finite by step 60" in failure(workdir)
    assert snapshot(workdir / "checkpoints") == before


def test_a_second_job_on_a_live_workdir_is_refused(failure, workdir):
    with run.workdir.exclusive(epath.Path(workdir)):
        assert "another job is running" in failure(workdir)


def test_a_workdir_without_flock_runs_and_still_refuses_a_second_job(
    demo_run, failure, workdir, monkeypatch
):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(locks.fcntl, "flock", flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 6)
    with run.workdir.exclusive(epath.Path(workdir)):
        assert "another job is running" in failure(workdir)
    assert run.train_and_evaluate(demo_run.config, workdir, report=False) == demo_run.metrics


def test_a_damaged_checkpoint_is_set_aside_where_it_cannot_be_renamed(
    demo_run, workdir, caplog, monkeypatch
):
    def rename(source, target, original, **options):
        if pathlib.Path(source) == damaged:  # Orbax has its own way to write to an object store
            raise OSError(errno.ENOTSUP, "Operation not supported")
        return original(source, target, **options)

    damaged = workdir / "checkpoints/60"
    files = [path for path in (damaged / "state").rglob("*") if path.is_file()]
    flip_a_bit(max(files, key=lambda path: path.stat().st_size))
    before = sorted(snapshot(damaged).values())
    for name in "rename", "replace":
        monkeypatch.setattr(os, name, functools.partial(rename, original=getattr(os, name)))
    assert run.train_and_evaluate(demo_run.config, workdir, report=False) == demo_run.metrics
    assert "Checkpoint 60 is damaged" in caplog.text and "at step 40" in caplog.text
    (kept,) = workdir.glob("checkpoints/damaged-60-*")
    assert sorted(snapshot(kept).values()) == before


def test_a_run_begun_in_float32_resumes_in_bfloat16(demo_run, tiny_config, workdir, caplog):
    shutil.rmtree(workdir / "checkpoints/60")
    metrics = run.train_and_evaluate(tiny_config("model.dtype=bfloat16"), workdir, report=False)
    assert "Resuming training at step 40" in caplog.text
    ours, theirs = (own["history"][-1]["loss"] for own in (metrics, demo_run.metrics))
    assert ours != theirs and ours == pytest.approx(theirs, rel=0.05)


@pytest.mark.parametrize(
    "name", ["predictions.csv", "run.json", "model/notes.txt", "report.html", "rbpasta.json"]
)
def test_a_folder_with_somebody_elses_files_is_refused(failure, tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text('{"whose": "not ours"}')
    assert name.partition("/")[0] in failure(tmp_path)
    assert snapshot(tmp_path) | {tmp_path / ".lock": b""} == {
        path: b'{"whose": "not ours"}',
        tmp_path / ".lock": b"",
    }


@pytest.mark.parametrize("option", ["fusion.external", "rules.table"])
def test_an_input_at_an_outputs_path_is_refused(demo_run, failure, workdir, option):
    path = workdir / "predictions.csv"
    if option == "rules.table":
        vocabulary = saved_model.load(workdir).vocabulary
        write_table(path, load_table("body_parts", vocabulary), vocabulary)
    before = snapshot(workdir)
    assert "predictions.csv" in failure(workdir, f"{option}={path}")
    assert snapshot(workdir) == before


def test_a_record_that_lacks_any_key_is_refused(demo_run, workdir):
    whole, folder = (path := workdir / "run.json").read_text(), epath.Path(workdir)
    experiment = Experiment(Settings.of(demo_run.config))
    experiment.claim(folder)
    for key in json.loads(whole):
        path.write_text(whole)
        edit_json(path, lambda own, key=key: own.pop(key))
        with pytest.raises(InputError, match=rf"run\.json lacks '{key}'"):
            experiment.claim(folder)
