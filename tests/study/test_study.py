import base64
import csv
import json
import shutil
import types

import numpy as np
import pytest

from rbpasta_jax import cli, run, study
from rbpasta_jax.configuration import load_config
from rbpasta_jax.evaluation.bootstrap import compare
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.reporting import study_summary
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import identity
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError


def write_rules(path, weight=0.5):
    path.write_text(f"verb,object,{','.join(PARTS)}\nkick,*{f',{weight}' * len(PARTS)}\n")
    return str(path)


def stand_in(truth, share, seed):
    """Finds about this share of the pairs."""
    found = np.random.default_rng(seed).random(len(truth.classes)) < share
    columns = truth.images, truth.classes, np.ones(len(found)), truth.human_boxes
    return Predictions(*(column[found] for column in (*columns, truth.object_boxes)))


@pytest.fixture
def trained(monkeypatch):
    """Lists the runs asked for, and trains none. Rules and examples each find more pairs."""
    runs = []

    def train(experiment, folder, *, report):
        options, model = experiment.settings, experiment.untrained.model
        truth = Truth.from_records(experiment.test_split.records, model.vocabulary)
        share = 0.2 + 0.2 * (options.rules.table != "none")
        untrained = stand_in(truth, share, 0)
        predictions = stand_in(
            truth, share + (0.2 if options.data.pairs_per_verb else 0.4), options.seed
        )
        test = evaluate(predictions, truth)
        results = Results(
            test=test,
            predictions=predictions,
            truth=truth,
            attention=None,
            photograph=None,
            rules=model.rules,
            without_rules=None,
            untrained=evaluate(untrained, truth),
            untrained_predictions=untrained,
            validation=test,
            part_states=None,
            pieces={"detector": test, "own_factor": test},
            fusion={},
            sources={},
            cut_by_caps={},
            synthetic=True,
            pairs_trained_on=experiment.labels.class_counts.tolist(),
            history=[],
            threshold=0.1,
        )
        runs.append(types.SimpleNamespace(experiment=experiment, options=options, results=results))
        if report:
            (folder / "gallery.json").write_text('{"examples": []}')
        return results

    monkeypatch.setattr(run, "run_experiment", train)
    return runs


@pytest.fixture
def arms(tiny_config):
    return lambda rule_sets, *options: study.rule_arms(
        Settings.of(tiny_config(*options)), rule_sets
    )


def test_default_rule_sets():
    def defaults(*config):
        return study.default_rule_sets(Settings.of(load_config(*config)).rules)

    assert defaults("paper") == ["paper_boolean", "paper_decimal"]
    assert defaults("fast", ["--config.rules.table=t.csv"])[-2:] == ["t.csv", "t.csv:shuffled"]


def test_arms_differ_in_their_rules_alone_and_share_the_first_stage(trained, arms, tmp_path):
    sets = ["body_parts:gate", "body_parts", "body_parts:shuffled"]
    both = "rules.evidence=true", "rules.supervise=true"
    study.run_study(arms(sets, *both), tmp_path, seed_count=1, cuts=[0, 1])
    rules = [one.options.rules for one in trained]
    assert [(r.table, r.evidence, r.supervise, r.shuffle) for r in rules] == 2 * [
        ("none", False, False, False),
        ("body_parts", False, False, False),
        ("body_parts", True, True, False),
        ("body_parts", True, True, True),
    ]
    assert len({repr(one.options._replace(rules=None)) for one in trained}) == 2
    stages = {(one.options.data.pairs_per_verb, one.experiment.pretraining) for one in trained}
    assert len(stages) == len({folder for _, folder in stages}) == 2
    assert "test photographs alone" in (tmp_path / "table.md").read_text()


def test_tables_hold_paired_differences_and_names_stay_text(trained, arms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = write_rules(type(tmp_path)("=a|b_ & 50%<i>.csv"))
    summary = study.run_study(arms([name]), "w", seed_count=3)
    assert json.loads((tmp_path / "w/study.json").read_text()) == summary
    predictions, truth = [one.results.predictions for one in trained], trained[0].results.truth
    gain = compare(truth, predictions[1::2], predictions[::2])
    ruled = summary["cuts"][0]["arms"][1]
    assert ruled["default"]["full"]["difference"] == pytest.approx(gain._asdict(), abs=1e-4)
    of_one = compare(truth, predictions[1::2], predictions[::2], [2])._asdict()
    assert ruled["classes"][2]["ap_default"]["difference"] == pytest.approx(of_one, abs=1e-4)

    markdown, latex = ((tmp_path / f"w/table.{kind}").read_text() for kind in ("md", "tex"))
    for text in (markdown, latex):
        assert f"{gain.low:+.2f}, {gain.high:+.2f}" in text and "synthetic data" in text
        assert all(piece in text for piece in ("Detector", "Own factor", "Whole model with"))
    assert r"=a\|b\_ \& 50%\<i\>.csv" in markdown
    assert r"=a\textbar{}b\_ \& 50\%\textless{}i\textgreater{}.csv" in latex
    rows = list(csv.DictReader((tmp_path / "w/table.csv").read_text().splitlines()))
    row = next(row for row in rows if row["rules"] != "none")
    assert (row["rules"], float(row["low"])) == (f"'{name}", pytest.approx(gain.low, abs=1e-4))
    assert study.run_study(arms([name]), "w", seed_count=3) == summary and len(trained) == 6


def test_the_curve_runs_from_no_examples_to_all(trained, arms, tmp_path):
    study.run_study(arms(["body_parts"]), tmp_path, seed_count=1, cuts=[0, 3, 1])
    table = (tmp_path / "table.md").read_text().split("### Few-shot curve")[1].split("\n\n")[1]
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
    assert header == ["Rules", "untrained", "1", "3", "all"]
    for row, every, few in zip(rows, trained[:2], trained[4:], strict=True):
        stops = few.results.untrained, few.results.test, few.results.test, every.results.test
        means = [cell.split(" [")[0] for cell in row[1:] if "[" in cell]
        assert means == [f"{stop['default']['full']:.2f}" for stop in stops]
    curve = (tmp_path / "curve.svg").read_bytes()
    assert (
        b"body_parts" in curve
        and base64.b64encode(curve) in (tmp_path / "report.html").read_bytes()
    )


def test_validation_that_cannot_tell_runs_apart_is_not_offered(
    trained, arms, tmp_path, monkeypatch
):
    def tables(arms):
        study.run_study(arms, tmp_path, seed_count=1)
        return "".join((tmp_path / f"table.{kind}").read_text() for kind in ("md", "csv"))

    text = tables(differing := arms(["body_parts"]))
    assert "and needs 300" in text and "Validation |" not in text and ",validation," not in text
    monkeypatch.setattr(study_summary, "LEAST_VALIDATION_PAIRS", 100)
    assert "and needs 100" in tables(differing)
    assert "Validation |" in tables(arms(["body_parts"], "data.folds=2"))
    monkeypatch.setattr(study_summary, "LEAST_VALIDATION_PAIRS", 1)
    text = tables(differing)
    assert "cannot tell" not in text and "Validation |" in text and ",validation," in text
    assert "in all 2 runs" in tables(dict.fromkeys("ab", differing["none"]))


def test_compare_sets_any_options_against_the_config(trained, tiny_options, tmp_path, capsys):
    changes = ["train.steps=7 rules.table=none", "train.steps=9"]
    cli.main(["study", f"--workdir={tmp_path}", "--seeds=1", *tiny_options, "--compare", *changes])
    asked = [(one.options.train.steps, one.options.rules.table == "none") for one in trained]
    assert asked == [(60, False), (7, True), (9, False)]
    differences = capsys.readouterr().out.split("### Difference from the config as it is")[1]
    lost, same = (line.split("|")[1:3] for line in differences.splitlines()[4:6])
    assert lost[0].strip() == changes[0] and float(lost[1].split()[0]) < 0
    assert same[1].strip() == "+0.00 [+0.00, +0.00]"


def test_a_table_saved_during_a_study_does_not_change_it(trained, arms, tmp_path, monkeypatch):
    table, train = write_rules(tmp_path / "rules.csv"), run.run_experiment

    def train_and_save(*arguments, **options):
        write_rules(tmp_path / "rules.csv", 0.25)
        return train(*arguments, **options)

    monkeypatch.setattr(run, "run_experiment", train_and_save)
    study.run_study(arms([table]), tmp_path / "w", seed_count=2)
    assert [one.results.rules.min() for one in trained] == [1, 0.5, 1, 0.5]


@pytest.mark.parametrize("name", ["table.csv", "report.html", "curve.svg", "study.json"])
def test_a_folder_with_somebody_elses_file_is_refused(trained, arms, tmp_path, name):
    (tmp_path / "runs").mkdir()  # as any project may have
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=name):
        study.run_study(arms(["body_parts"]), tmp_path, seed_count=1)
    assert not trained and (tmp_path / name).read_text() == '{"mine": 1}'


def test_only_runs_whose_inputs_changed_are_done_again(trained, arms, tiny_source, tmp_path):
    table = write_rules(tmp_path / "rules.csv")

    def rerun(*overrides):
        trained.clear()
        study.run_study(arms([table], *overrides), tmp_path / "w", seed_count=1)
        return [one.options.rules.table for one in trained]

    assert rerun() == ["none", table]
    assert rerun("train.log_every=7") == []
    next((tmp_path / "w").glob("runs/none-*/resampled.npz")).write_bytes(b"cut short")
    assert rerun() == ["none"]
    write_rules(tmp_path / "rules.csv", 0.25)
    assert rerun() == [table]
    assert rerun("fusion.fit=false") == ["none", table]

    source = shutil.copytree(tiny_source, tmp_path / "data")
    assert rerun("fusion.fit=false", f"data.source={source}") == []
    detections = source / "detections_test.json"
    detections.write_text(json.dumps(json.loads(detections.read_text())[1:]))
    assert rerun("fusion.fit=false", f"data.source={source}") == ["none", table]


def test_an_arm_has_its_own_seed_and_number_of_examples(trained, tiny_options, tmp_path):
    command = ["study", f"--workdir={tmp_path}", "--seeds=2", *tiny_options]
    command += ["--compare", "seed=7", "data.pairs_per_verb=1"]
    cli.main(command)
    asked = [(one.options.seed, one.options.data.pairs_per_verb) for one in trained]
    assert asked == [(0, 0), (7, 0), (0, 1), (1, 0), (8, 0), (1, 1)]
    with pytest.raises(SystemExit, match="--pairs-per-verb would undo"):
        cli.main([*command, "--pairs-per-verb=3"])
    first = trained[0].options
    with pytest.raises(InputError, match="an arm's own"):
        study.run_study({"all": first, "few": trained[2].options}, tmp_path, cuts=[3])


def test_an_edited_factor_or_another_release_renews_the_results(
    trained, arms, own_pieces, tmp_path, monkeypatch
):
    def runs_done(weight):
        trained.clear()
        own_pieces.factor("own", weight=weight)(np.zeros_like)
        study.run_study(
            arms(["body_parts"], "fusion.factors=('knowledge','own')"), tmp_path, seed_count=1
        )
        return len(trained), len(list(tmp_path.glob("runs/*")))

    assert [runs_done(weight) for weight in (1, 1, 2)] == [(2, 2), (0, 2), (2, 2)]
    monkeypatch.setattr(identity, "package_fingerprint", lambda: "another")
    assert runs_done(2) == (2, 4)  # trained anew, not only scored


@pytest.mark.parametrize(
    ("rule_set", "message"),
    [
        ("body_part", "did you mean 'body_parts'"),
        ("body_parts:gaet", "TABLE:gate"),
        ("none:gate", "no rule for any class"),
    ],
)
def test_every_table_is_checked_before_any_training(trained, arms, tmp_path, rule_set, message):
    with pytest.raises(InputError, match=message):
        study.run_study(arms(["body_parts", rule_set]), tmp_path / "w")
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
        assert arm["default"]["full"]["mean"] > runs[0]["untrained"]["default"]["full"] + 20
    assert len(list((tmp_path / "first-stage").iterdir())) == 2
    assert first.err.count("Resuming pre-training") == 2

    cli.main(command)
    second = capsys.readouterr()
    assert second.out == first.out and "Training" not in second.err
