import json
import os
import pathlib
import shlex
import shutil
import subprocess
import tempfile
import types
import zipfile
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rbpasta_jax import cli
from rbpasta_jax.answers.interactions import Interaction, Prediction
from rbpasta_jax.detection.photographs import list_photographs
from rbpasta_jax.reporting import label_studio, prediction_files
from rbpasta_jax.reporting.audit import audit_text
from tests.inputs.exports import interactions, notes, picture
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.export import Export
from tfds_hicodet.prepare import prepare

HUMAN, THING, OTHER = (1, 2, 30.25, 80), (20, 30, 60, 50.5), (40, 5, 50, 15)
LABELS = {
    f"café {n}.jpg": [("Play", "French Horn", HUMAN, THING), ("hug", "person", HUMAN, OTHER)][
        : n % 3
    ]
    for n in range(20)
}
HEADER = "image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2"
ROW = "ride,bike,1,2,3,4,5,6,7,8"


def Found(verb, thing, score, *boxes):
    return Interaction(verb, thing, score, *boxes, f"{verb} {thing}", 0, {}, {}, {}, {})


def photographs(folder, names=LABELS):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in names:
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (90, 70)).save(folder / "images" / name, exif=exif)
    return folder


def test_the_same_labels_in_every_form_give_one_dataset(tmp_path, writers):
    sources = []
    for write in writers:
        folder = photographs(tmp_path / write.__name__)
        sources += [folder, write(folder, LABELS)]
    sources.append(shutil.make_archive(tmp_path / "whole", "zip", tmp_path / "as_cvat"))
    with zipfile.ZipFile(bare := photographs(tmp_path / "bare") / "task.zip", "w") as archive:
        archive.write(tmp_path / "as_cvat/annotations.xml", "annotations.xml")
    datasets = [prepare(source) for source in [*sources, bare, bare.parent]]
    assert (
        len({(d.vocabulary, d.fingerprint("train"), d.fingerprint("test")) for d in datasets}) == 1
    )
    assert datasets[0].vocabulary.class_names == [("hug", "person"), ("play", "french_horn")]
    records = {r.name: r for split in ("train", "test") for r, _ in datasets[0].split(split)}
    assert records.keys() == LABELS.keys() and records["café 2.jpg"].size == (70, 90)
    np.testing.assert_array_equal(records["café 2.jpg"].pairs.object_boxes, [OTHER, THING])
    assert "held out by a hash" in audit_text(datasets[0])


_SIDE = st.lists(st.integers(0, 7000), min_size=2, max_size=2, unique=True).map(sorted)
_BOX = st.builds(lambda x, y: (x[0] / 100, y[0] / 100, x[1] / 100 + 2, y[1] / 100), _SIDE, _SIDE)
_NAME = st.text('aé猫<&"', min_size=1, max_size=3)
_ROWS = st.lists(st.tuples(_NAME, _NAME, _BOX, _BOX), min_size=1, max_size=3)


@given(st.lists(_ROWS, min_size=1, max_size=3))
def test_any_labels_come_back_from_every_form(writers, rows):
    labels = {f"{number}.jpg": own for number, own in enumerate(rows)}
    expected = {
        name: sorted((v, o, *(tuple(np.round(box, 2)) for box in boxes)) for v, o, *boxes in own)
        for name, own in labels.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        for write in writers:
            assert interactions(write(pathlib.Path(folder), labels)) == expected


@given(st.data())
def test_any_damage_is_read_or_refused(writers, data):
    with tempfile.TemporaryDirectory() as folder:
        for write in writers:
            path = write(pathlib.Path(folder), {"a.jpg": LABELS["café 2.jpg"]})
            file = path / "a.json" if path.is_dir() else path
            text = file.read_text()
            start = data.draw(st.integers(0, len(text)))
            junk = data.draw(st.sampled_from(["", "x", "-", "e999", '"', "null", "[]", ",", "\n"]))
            file.write_text(text[:start] + junk + text[start + data.draw(st.integers(0, 5)) :])
            try:
                export = Export.find(path)
            except InputError as error:
                assert folder in str(error)
            else:
                assert not export or not np.isinf(export.annotations("all").pairs.human_boxes).any()


def test_the_held_out_split_stays_when_photographs_are_added(tmp_path, writers):
    def test_names(count):
        labels = {f"{n}.jpg": LABELS["café 1.jpg"] for n in range(count)}
        return {*Export.find(writers[0](tmp_path, labels)).annotations("test").names}

    few, many = test_names(50), test_names(1000)
    assert few == many & {f"{n}.jpg" for n in range(50)} and 160 < len(many) < 240
    assert len(test_names(2)) == 1


def test_a_stated_split_is_kept(tmp_path):
    photographs(tmp_path, ["train/a.jpg", "test/a.jpg", "test/b.jpg", "c.jpg"])
    rows = [f"a.jpg,{ROW},Train", f"a.jpg,{ROW},test", f"a.jpg,{ROW}", "b.jpg", "c.jpg"]
    text = "\r\n".join(["My labels", f"{HEADER},Split", *rows, ""]).replace(",", ";")
    (tmp_path / "labels.csv").write_text(text.replace(";8", ";8,5"), "utf-8-sig")
    export = Export.find(tmp_path)
    assert export.annotations("train").names == ["c.jpg", "train/a.jpg"] and not export.notes
    test = export.annotations("test")
    assert (
        test.names == ["b.jpg", "test/a.jpg"]
        and test.pairs.object_boxes[:, 3].tolist() == [8.5] * 2
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b.jpg,ride,bike,1,2,3,4,5", "row 3: o_y1 is empty"),
        ("b.jpg,,bike,1,2,3,4,5,6,7,8", "row 3: verb is empty"),
        ("b.jpg,ride,bike,9,2,3,4,5,6,7,8", "row 3: a box ends before"),
        (f"b.jpg,{ROW},dev", "row 3: the split is 'dev'"),
        (f"a.jpg,{ROW},test", "row 2 and .*row 3 both label 'a.jpg'"),
        (f"z.jpg,{ROW}", "row 3: there is no photograph 'z.jpg'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    photographs(tmp_path, ["a.jpg", "b.jpg"])
    (tmp_path / "labels.csv").write_text(f"{HEADER},split\na.jpg,{ROW},train\n{row}\n")
    with pytest.raises(InputError, match=message):
        prepare(tmp_path)


def predict(folder, names):
    paths = [folder / "images" / name for name in names]
    with prediction_files.prediction_writer(folder, paths, draw=False, label_studio=True) as write:
        for name in names:
            found = [Found(verb, thing, 0.5, *boxes) for verb, thing, *boxes in LABELS[name]]
            photograph = types.SimpleNamespace(size=(70, 90), name=name)
            write(name, Prediction(found, photograph))


def test_predictions_go_to_label_studio_and_back(tmp_path, writers):
    for _ in range(2):
        predict(photographs(tmp_path), LABELS)
    tasks = tmp_path / prediction_files.TASKS
    assert interactions(tasks) == interactions(writers[0](tmp_path, LABELS))
    assert "nobody has checked" in notes(tasks)
    config = ElementTree.parse(tmp_path / prediction_files.CONFIG)
    assert [one.get("value") for one in config.iter("Relation")] == ["Play", "hug"]
    tasks.write_text("[]")
    with pytest.raises(InputError, match=r"tasks\.json is not as"):
        predict(tmp_path, LABELS)


def test_a_task_holds_the_boxed_answers_that_reach_the_threshold_with_their_scores(tmp_path):
    answers = [
        Found("ride", "bicycle", 0.9, HUMAN, THING),
        Found("run", "", 0.8, HUMAN, None),
        Found("hold", "bicycle", 0.5, HUMAN, THING),
        Found("hold", "cup", 0.49, HUMAN, OTHER),
    ]
    prediction = Prediction(answers, types.SimpleNamespace(size=(70, 90)), threshold=0.5)
    (found,) = label_studio.task(tmp_path / "a.jpg", tmp_path, prediction)["predictions"]
    person, bicycle, relation = found["result"]
    assert relation["labels"] == ["ride", "hold"] and found["score"] == pytest.approx(0.7)
    assert person["score"] == bicycle["score"] == 0.9
    assert bicycle["meta"]["text"] == ["ride 0.90, hold 0.50"]
    assert b'value=""' not in label_studio.config(["run"], [""])


def test_the_printed_commands_serve_each_tasks_own_photograph_and_nothing_else(tmp_path):
    photos, output = tmp_path / "Ann's photos", tmp_path / "my out"
    paths = [picture(photos / name) for name in ("a.jpg", "sub/a.jpg", "caf\udce9 #1.jpg")]
    with prediction_files.prediction_writer(output, paths, draw=False, label_studio=True) as write:
        for name in list_photographs(paths):
            found = [Found("ride", "bicycle", 0.5, HUMAN, THING)]
            write(name, Prediction(found, types.SimpleNamespace(size=(200, 100), name=name)))
    link, *start = label_studio.instructions(output, paths).splitlines()[1:5]
    subprocess.run(f"{link} && {link}", shell=True, check=True)
    *settings, _, _, option, host = shlex.split("".join(line.rstrip("\\") for line in start))
    assert (option, host) == ("--internal-host", "127.0.0.1")
    root = pathlib.Path(settings[1].removeprefix("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT="))
    assert [path.resolve() for path in root.iterdir()] == [photos]
    tasks = output / prediction_files.TASKS
    addresses = [
        task["data"]["image"].partition("?d=")[2] for task in json.loads(tasks.read_text())
    ]
    assert [(root / os.fsdecode(unquote_to_bytes(own))).resolve() for own in addresses] == paths
    assert {*Export.find(tasks, photos).image_files.values()} == {*map(str, paths)}


def test_label_studio_is_never_given_the_whole_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match="a folder of their own"):
        label_studio.served_folder([tmp_path / "Desktop/a.jpg", tmp_path / "Pictures/b.jpg"])


@pytest.mark.parametrize("split", ["test", "all"])
@pytest.mark.parametrize("form", range(4))
def test_evaluate_scores_the_held_out_photographs_or_all(tmp_path, writers, split, form):
    labels = writers[form](photographs(tmp_path), LABELS)
    predict(tmp_path, names := Export.find(labels).annotations(split).names)
    options = f"--annotations={labels}", f"--output={tmp_path}/m.json"
    cli.main(["evaluate", f"{tmp_path}/predictions.csv", *options])
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert metrics["images"] == len(names) and metrics["default"]["full"] == pytest.approx(100)
