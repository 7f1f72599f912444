"""`rbpasta train`, from the labels to the verdict."""

import json
import shutil

import numpy as np
import pytest

from rbpasta_jax import Predictor, cli
from tests.questions import painted
from tests.questions.painted import BOWS, IDLE, KICKS, SALUTES, SMOKES, ball, paint, passing
from tests.stand_ins import flags, snapshot

QUICK = ("backbone.name=", "detector.pose=", "data.folds=2", "train.steps=60")
QUICK += ("train.batch_rows=1", "train.row_pairs=32", "train.learning_rate=0.03")
QUICK += ("fusion.half_trust=1", "train.validations=0")


def write(source, **folders):
    """Each folder is a list of looks, with one photograph for each."""
    for phrase, looks in folders.items():
        for index, look in enumerate(looks):
            paint(*[look] * (look is not None), path=source / phrase / f"{phrase}{index}.png")
    return source


def train(source, *overrides):
    workdir = source.with_name("run")
    cli.main(["train", str(source), f"--workdir={workdir}", *flags(*overrides)])
    verdict = json.loads((workdir / "metrics.json").read_text())["verdict"]
    assert verdict["text"].split(".")[0] in (workdir / "report.html").read_text()
    return workdir, verdict


def answers(workdir, *looks):
    """The phrases that pass, each with the number of its look."""
    found = Predictor(workdir)([paint(look) for look in looks])
    return {(number, phrase) for number, own in enumerate(found) for _, phrase in passing(own)}


def test_folders_teach_what_is_done_and_by_whom(taught, predict, tmp_path):
    paint(IDLE, BOWS, SALUTES, SMOKES, places=4, path=tmp_path / "a.png")
    find = ["--find", "saluting", "bowing", "--threshold=0.5"]
    (before,), (after,) = (
        predict(tmp_path / "a.png", *find, *more) for more in ([], [f"--workdir={taught}"])
    )
    assert not before["interactions"]
    found = {(own["person"], own["phrase"]) for own in after["interactions"]}
    assert found == {(1, "bowing"), (2, "saluting")}


def test_the_verdict_where_training_helps(taught):
    verdict = json.loads((taught / "metrics.json").read_text())["verdict"]
    assert (verdict["outcome"], verdict["photographs"], verdict["labelled"]) == ("helped", 30, 20)
    assert (verdict["found"]["before"], verdict["found"]["after"]) == (0, 20)
    assert verdict["found"]["change_interval"][0] > 10 and verdict["false_alarms"]["after"] == 0
    assert "Training helped." in (taught / "report.html").read_text()


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_labels_are_not_said_to_help(tmp_path, seed):
    looks = np.random.default_rng(seed).permutation([SALUTES, BOWS] * 20).tolist()
    _, verdict = train(write(tmp_path / "source", salute=looks[:20], bow=looks[20:]))
    assert verdict["found"]["after"] > verdict["found"]["before"]  # by guessing
    assert verdict["outcome"] != "helped"


@pytest.mark.parametrize("count", [1, 2, 3])
def test_very_few_photographs_teach_but_cannot_tell(tmp_path, count, capsys):
    source = write(tmp_path / "source", salute=[SALUTES] * count, bow=[BOWS] * count)
    workdir, verdict = train(source)
    assert answers(workdir, BOWS, SALUTES, IDLE) == {(0, "bow"), (1, "salute")}
    assert verdict["outcome"] == "unknown" and ("interval" in verdict["text"]) == (count == 3)
    assert verdict["found"]["after"] == (count > 1) * verdict["labelled"]  # one cannot teach itself
    assert verdict["text"] in " ".join(capsys.readouterr().out.split())


def test_a_test_folder_teaches_nothing(tmp_path):
    source = tmp_path / "source"
    write(source / "train", salute=[SALUTES] * 3, bow=[BOWS] * 3)
    write(source / "test", salute=[SALUTES] * 2, bow=[BOWS])
    _, right = train(source)
    first = snapshot(tmp_path / "run/model")
    shutil.rmtree(source / "test")
    write(source / "test", salute=[BOWS] * 2, bow=[SALUTES])
    _, wrong = train(source)  # the same run goes on, since its training is the same
    assert (right["found"]["after"], wrong["found"]["after"]) == (9, 6)
    assert snapshot(tmp_path / "run/model") == first


@pytest.mark.parametrize("none", [1, 4])
def test_one_phrase_with_a_none_folder(tmp_path, none):
    workdir, _ = train(write(tmp_path / "source", salute=[SALUTES] * 6, none=[IDLE] * none))
    assert answers(workdir, IDLE, SALUTES, KICKS, BOWS, SMOKES) == {(1, "salute")}


@pytest.mark.parametrize("none", [[], [None]])
def test_one_phrase_that_everybody_does_teaches_nothing(tmp_path, none, capsys):
    workdir, verdict = train(write(tmp_path / "source", smoke=[SMOKES, BOWS] * 6, none=none))
    assert "a folder 'none'" in capsys.readouterr().err and verdict["outcome"] == "unknown"
    image = paint(IDLE, SMOKES, KICKS, places=3)
    assert Predictor(workdir)(image).interactions == Predictor(find="smoke")(image).interactions


def test_a_photograph_in_two_folders_and_some_with_nobody(tmp_path):
    folders = {"salute": [SALUTES] * 3 + [None], "bow": [BOWS] * 3, "none": [IDLE, None]}
    source = write(tmp_path / "source", **folders)
    for phrase in "salute", "bow":
        paint(SALUTES, BOWS).save(source / phrase / "both.png")
    workdir, verdict = train(source)
    assert (verdict["photographs"], verdict["labelled"], verdict["found"]["after"]) == (10, 9, 8)
    assert answers(workdir, BOWS, SALUTES, IDLE) == {(0, "bow"), (1, "salute")}


def test_nobody_in_any_photograph(tmp_path):
    workdir, verdict = train(write(tmp_path / "source", salute=[None] * 2, bow=[None] * 2))
    assert verdict["outcome"] == "unknown" and not answers(workdir, SALUTES)


def test_evaluate_reports_on_a_folder_dataset(taught, predict, tmp_path):
    source, output = taught.with_name("source"), tmp_path / "metrics.json"
    predict(source, f"--workdir={taught}", "--no-drawings")
    for folder in tmp_path / "out", taught:
        words = [f"--annotations={source}", f"--images={source}", f"--output={output}"]
        report = tmp_path / f"{folder.name}.html"
        cli.main(["evaluate", str(folder / "predictions.csv"), *words, f"--report={report}"])
        assert json.loads(output.read_text())["default"]["full"] == 100
        assert "salute" in report.read_text() and "data:image" in report.read_text()


@pytest.fixture(scope="module")
def boxed(published, tmp_path_factory):
    return train(painted.write_boxed(tmp_path_factory.mktemp("boxed") / "source", 32), *QUICK)


def test_fast_learns_from_boxes(boxed):
    workdir, verdict = boxed
    assert verdict["outcome"] == "helped" and verdict["found"]["after"] == 32
    mistakes_before = 32 - verdict["found"]["before"] + verdict["false_alarms"]["before"]
    assert verdict["false_alarms"]["after"] <= 2 and mistakes_before >= 16
    ask = Predictor(workdir)
    for top, verb in (12, "flip"), (112, "flop"):
        found = ask(paint(painted.HAS_A_BALL, balls=[ball(0, top)]))
        assert passing(found) == {(0, f"{verb} sports_ball")}
    assert not (workdir / "folds").exists()


def test_test_labels_reach_neither_the_weights_nor_the_calibration(boxed, tmp_path):
    source = shutil.copytree(boxed[0].with_name("source"), tmp_path / "source")
    lines = (source / "labels.csv").read_text().splitlines()
    wrong = [line.replace("flip", "flop") if line.endswith("test") else line for line in lines]
    (source / "labels.csv").write_text("\n".join(wrong))
    workdir, verdict = train(source, *QUICK)
    ours, first = (json.loads((w / "model/rbpasta.json").read_text()) for w in (workdir, boxed[0]))
    assert verdict["found"]["after"] == 28 and ours["calibration"]["offset"] != 0
    for key in "weights_sha256", "calibration", "fusion", "scorer":
        assert ours[key] == first[key]


def test_labels_with_and_without_boxes_mix(tmp_path):
    """The second part of the cross-validation is left without any box to learn from."""
    source = painted.write_boxed(tmp_path / "source", 1)
    lines = [line.rpartition(",")[0] for line in (source / "labels.csv").read_text().splitlines()]
    for index, (verb, look) in enumerate([("salute", SALUTES)] * 4 + [("bow", BOWS)] * 3):
        paint(look, balls=[ball(0)], path=source / f"images/{verb}{index}.png")
        lines.append(f"{verb}{index}.png,{verb}")
    (source / "labels.csv").write_text("\n".join(lines))
    workdir, verdict = train(source, *QUICK)
    assert verdict["labelled"] == 8 and verdict["found"]["after"] >= 7
    image = paint(painted.HAS_A_BALL, SALUTES, balls=[ball(0, 10)])
    assert (1, "salute") in passing(Predictor(workdir)(image))
    before, after = (
        Predictor(own, find="flip sports_ball")(image).interactions[0] for own in (None, workdir)
    )
    assert after.person == 0 and after.score > 1.5 * before.score
