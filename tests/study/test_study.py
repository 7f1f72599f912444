import copy
import csv
import json
import shutil

import numpy as np
import pytest
import scipy.stats

from rbpasta_jax import cli, run, study
from rbpasta_jax.configuration import load_config
from rbpasta_jax.intervals import paired_difference
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError


def write_rules(path, weight=0.5):
    path.write_text(f"verb,object,{','.join(PARTS)}\nkick,*{f',{weight}' * len(PARTS)}\n")
    return str(path)


@pytest.fixture
def trained(demo_run, monkeypatch):
    """Lists the runs asked for. Each gets the demo's metrics, with a Full mAP that is known."""
    configs = []

    def train(experiment, folder, *, report):
        configs.append(config := experiment.config)
        folder.mkdir(parents=True, exist_ok=True)
        if report:
            shutil.copy(demo_run.workdir / run.GALLERY, folder)
        metrics = copy.deepcopy(demo_run.metrics)
        metrics["default"]["full"] = 10 * config.seed + (config.rules.table != "none") * (
            1 + config.seed
        )
        return metrics | {"synthetic": True}

    monkeypatch.setattr(run, "run_experiment", train)
    return configs


def test_the_interval_is_students():
    a, b = np.random.default_rng(0).normal(size=(2, 5))
    expected = scipy.stats.ttest_rel(a, b).confidence_interval()
    assert paired_difference(a, b) == pytest.approx(((a - b).mean(), *expected))
    assert paired_difference([3], [1]) == (2, None, None)
    assert paired_difference([3, 4], [1, 2]) == (2, 2, 2)


def test_default_rule_sets():
    assert study.default_rule_sets(load_config("paper").rules) == ["paper_boolean", "paper_decimal"]
    assert study.default_rule_sets(load_config("fast", ["--config.rules.table=t.csv"]).rules) == [
        "t.csv:gate",
        "t.csv",
        "t.csv:shuffled",
    ]


def test_arms_differ_in_their_rules_alone_and_share_the_first_stage(trained, tiny_config, tmp_path):
    study.run_study(tiny_config(), tmp_path, seed_count=1, cuts=[0, 1])
    settings = [
        (c.rules.table, c.rules.evidence, c.rules.supervise, c.rules.shuffle) for c in trained
    ]
    assert settings == 2 * [
        ("none", False, False, False),
        ("body_parts", False, False, False),
        ("body_parts", True, True, False),
        ("body_parts", True, True, True),
    ]
    stages = {(c.data.pairs_per_verb, c.train.pretrain_dir) for c in trained}
    assert len(stages) == len({folder for _, folder in stages}) == 2
    assert "[" not in (tmp_path / "table.md").read_text()  # one seed gives no interval


def test_tables_hold_paired_differences_and_names_stay_text(
    trained, tiny_config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    name = write_rules(type(tmp_path)("=a|b_ & 50%<i>.csv"))
    summary = study.run_study(tiny_config(), "w", [name], seed_count=3)
    assert json.loads((tmp_path / "w/study.json").read_text()) == summary
    baseline, ruled = (arm["default"]["full"] for arm in summary["cuts"][0]["arms"])
    assert (baseline["seeds"], ruled["seeds"]) == ([0, 10, 20], [1, 12, 23])

    markdown, latex = ((tmp_path / f"w/table.{kind}").read_text() for kind in ("md", "tex"))
    for text in (markdown, latex):
        assert "+2.00" in text and "-0.48, +4.48" in text and "synthetic data" in text
        assert all(piece in text for piece in ("Detector alone", "Instance streams", "Fused with"))
    assert r"=a\|b\_ \& 50%\<i\>.csv" in markdown
    assert r"=a\textbar{}b\_ \& 50\%\textless{}i\textgreater{}.csv" in latex
    rows = list(csv.DictReader((tmp_path / "w/table.csv").read_text().splitlines()))
    row = next(row for row in rows if row["rules"] != "none")
    assert (row["rules"], row["map"], row["difference"]) == (f"'{name}", "12.0", "2.0")


def test_only_runs_whose_inputs_changed_are_done_again(trained, tiny_config, tiny_source, tmp_path):
    table = write_rules(tmp_path / "rules.csv")

    def rerun(*overrides):
        trained.clear()
        study.run_study(tiny_config(*overrides), tmp_path / "w", [table], seed_count=1)
        return [config.rules.table for config in trained]

    assert rerun() == ["none", table]
    assert rerun("train.log_every=7") == []
    write_rules(tmp_path / "rules.csv", 0.25)
    assert rerun() == [table]
    assert rerun("fusion.fit=false") == ["none", table]

    source = shutil.copytree(tiny_source, tmp_path / "data")
    assert rerun("fusion.fit=false", f"data.source={source}") == []
    detections = source / "detections_test.json"
    detections.write_text(json.dumps(json.loads(detections.read_text())[1:]))
    assert rerun("fusion.fit=false", f"data.source={source}") == ["none", table]


@pytest.mark.parametrize(
    ("rule_set", "message"),
    [
        ("body_part", "did you mean 'body_parts'"),
        ("body_parts:gaet", "TABLE:gate"),
        ("none:gate", "no rule for any class"),
    ],
)
def test_every_table_is_checked_before_any_training(
    trained, tiny_config, tmp_path, rule_set, message
):
    with pytest.raises(InputError, match=message):
        study.run_study(tiny_config(), tmp_path / "w", ["body_parts", rule_set])
    assert not trained and not (tmp_path / "w").exists()


@pytest.mark.parametrize("option", ["--seeds=0", "--pairs-per-verb=-1", "--config.sede=1"])
def test_a_bad_option_is_one_message(option):
    with pytest.raises(SystemExit, match=r"cannot be|Did you mean seed"):
        cli.main(["study", option])


@pytest.mark.slow
def test_the_command_trains_compares_and_resumes(tiny_options, tmp_path, capsys):
    command = ["study", f"--workdir={tmp_path}", "--rules", "body_parts", "--seeds=2"]
    command += [*tiny_options, "--config.train.pretrain_steps=5"]
    cli.main(command)
    first = capsys.readouterr()
    (cut,) = json.loads((tmp_path / "study.json").read_text())["cuts"]
    for arm in cut["arms"]:
        runs = [json.loads((tmp_path / run / "metrics.json").read_text()) for run in arm["runs"]]
        assert arm["default"]["full"]["seeds"] == [run["default"]["full"] for run in runs]
        assert arm["default"]["full"]["mean"] > arm["pieces"]["detector"]["default"]["full"]["mean"]
    assert len(list((tmp_path / "first-stage").iterdir())) == 2
    assert first.err.count("Resuming pre-training") == 2

    cli.main(command)
    second = capsys.readouterr()
    assert second.out == first.out and "Training" not in second.err
