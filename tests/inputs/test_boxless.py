"""Labels without boxes: a folder for each phrase, or a row."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from rbpasta_jax import cli
from rbpasta_jax.reporting.audit import audit_text
from tests.inputs.exports import labelme, notes, picture, pictures, shape
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling.export import Export
from tfds_hicodet.prepare import prepare

BOXED = "image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2"
PREDICTED = "image,verb,object,score,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2,phrase,person"
HUMAN, THING = (1, 2, 30, 40), (5, 6, 70, 80)
CORNERS = "1,2,30,40,5,6,70,80"


def sheet(folder, *lines):
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder


def read(source):
    """Each photograph's labels, with the boxes that they give."""
    return {
        name: [(verb, thing, *filter(None, boxes)) for verb, thing, *boxes in one.interactions]
        for name, one in Export.find(source).photographs.items()
    }


def records(dataset):
    return {r.name: r for split in ("train", "test") for r, _ in dataset.split(split)}


def test_folders_and_rows_give_one_dataset(tmp_path):
    phrases = {"a.jpg": "A person riding a bike", "b.png": "smoking", "c.JPG": "None"}
    for name, phrase in phrases.items():
        picture(tmp_path / "train" / phrase / name)
        picture(tmp_path / "rows" / name, like=tmp_path / "train" / phrase / name)
    sheet(tmp_path / "rows", "image,phrase", *map(",".join, phrases.items()))
    dataset, other = prepare(tmp_path / "train"), prepare(tmp_path / "rows")
    assert all(dataset.fingerprint(s) == other.fingerprint(s) for s in ("train", "test"))
    assert dataset.vocabulary.class_names == [("ride", "bicycle"), ("smoke", "")]
    assert dataset.is_held_out and "" in dataset.vocabulary.objects
    found = records(dataset)
    assert [found[name].pairs.classes.tolist() for name in phrases] == [[0], [1], []]
    assert np.isnan(found["a.jpg"].pairs[:2]).all() and found["a.jpg"].size == (200, 100)


def test_the_audit_lists_the_classes_and_says_what_a_folder_implies(tmp_path, capsys):
    pictures(tmp_path, "run/1.jpg", "run/2.jpg", "hold a cup/1.jpg")
    cli.main(["prepare", str(tmp_path)])
    text = capsys.readouterr().out
    assert "hold cup (1), run (2)" in text and "count as NOT showing the other phrases" in text
    assert "pairs without boxes" in text and "2 objects" in text
    assert not any(words in text for words in ("clipped", "over the edge", "people", "COCO"))


def test_one_phrase_alone_is_warned_of(tmp_path):
    assert "nothing shows what" in notes(pictures(tmp_path, "run/1.jpg", "run/2.jpg"))
    assert "nothing shows what" not in notes(pictures(tmp_path, "none/3.jpg"))


def test_stated_splits_are_kept_and_other_files_are_passed_over(tmp_path):
    pictures(tmp_path, "train/run/a.jpg", "val/run/day 1/b.jpg", "Test/running/a.jpg", "loose.jpg")
    pictures(tmp_path, "clips/run/a.avi", "look_alikes.csv", "train/run/c.mp4", "train/.x/d.jpg")
    pictures(tmp_path, "jump/train/e.jpg", "jump/test/f.jpg", "out/a.interactions.jpg")
    dataset = prepare(tmp_path)
    assert not dataset.is_held_out and dataset.vocabulary.verbs == ("jump", "run")
    assert [record.name for record, _ in dataset.split("test")] == ["f.jpg", "running/a.jpg"]
    assert len(dataset.split("train")) == 3
    assert "left out: loose.jpg, train/run/c.mp4." in audit_text(dataset)


def test_a_photograph_in_two_folders_has_both_labels(tmp_path):
    pictures(tmp_path, "run/1.jpg", "run/2.jpg", "wave/2.jpg")
    assert len(records(prepare(tmp_path))) == 3
    for copy in "wave/copy.jpg", "wave/again.jpg":
        shutil.copy(tmp_path / "run/1.jpg", tmp_path / copy)
    found = {name: r.pairs.classes.tolist() for name, r in records(prepare(tmp_path)).items()}
    assert found == {"1.jpg": [0, 1], "run/2.jpg": [0], "wave/2.jpg": [1]}


def test_files_that_differ_only_at_their_start_are_two_photographs(tmp_path):
    for name in "run", "hop":
        picture(tmp_path / name / "1.jpg").write_bytes(name.encode() + bytes(9999))
    assert len(read(tmp_path)) == 2


@pytest.mark.parametrize(
    ("copy", "message"),
    [("train/none/b.jpg", "both 'none' and 'run'"), ("test/run/b.jpg", "Keep it in one split")],
)
def test_a_copy_that_contradicts_is_refused(tmp_path, copy, message):
    shutil.copy(picture(tmp_path / "train/run/a.jpg"), picture(tmp_path / copy))
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path)
    assert "a.jpg" in str(error.value) and "b.jpg" in str(error.value)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["run/a.jpg", "not running/b.jpg"], "not running: .*negation.*or 'none'"),
        (["run/a.jpg", "eat and drink/b.jpg"], "is a list"),
        (["run/a.jpg", "Other/b.jpg"], "'Other' is no action"),
        (["photos/a.jpg", "my_labels.csv"], "photos has photographs, but its name has no verb"),
        (["dataset/run/a.jpg", "none/b.jpg"], "dataset has photographs"),
        (["none/a.jpg"], "has no interaction"),
        (["train/run/a.jpg", "train/labels.csv"], "would not be read"),
        (["test/run/a.jpg"], "no training pair"),
        (["images/train/a.jpg", "b.jpg", "test/c.jpg"], "no folder of photographs for each phrase"),
    ],
)
def test_folders_that_do_not_settle_their_labels_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        prepare(pictures(tmp_path, *names))


def test_images_is_refused_without_a_file_of_labels(tmp_path):
    with pytest.raises(InputError, match="leave out --images"):
        prepare(pictures(tmp_path / "a", "run/1.jpg"), images=pictures(tmp_path / "b", "1.jpg"))


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("first", range(0, 60, 6))
def test_every_phrase_keeps_a_photograph_to_train_on(tmp_path, count, first):
    phrases = ["run", "jump", "wave"]
    pictures(tmp_path, *(f"{p}/{p}{first + n}.jpg" for p in phrases for n in range(count)))
    export = Export.find(tmp_path)
    assert {*export.annotations("train").pairs.classes} == {0, 1, 2}
    assert len(export.annotations("test").pairs.classes)


@pytest.mark.parametrize(
    ("names", "held_out"),
    [(["run/a.jpg"], 0), (["run/a.jpg", "none/b.jpg"], 1), (["run/a.jpg", "wave/b.jpg"], 1)],
)
def test_one_photograph_for_a_phrase_is_enough(tmp_path, names, held_out):
    dataset = prepare(pictures(tmp_path, *names))
    assert dataset.is_held_out and len(dataset.split("test")) == held_out
    assert len(records(dataset)) == len(names) and "run (1)" in audit_text(dataset)


def test_an_archive_of_folders(tmp_path):
    folder = pictures(tmp_path / "mine", "run/a.jpg", "wave/b.jpg")
    assert len(records(prepare(shutil.make_archive(folder, "zip", tmp_path, "mine")))) == 2


def test_a_dataset_stored_without_the_new_fields_opens(tmp_path):
    folder = prepare(pictures(tmp_path, "run/a.jpg", "wave/b.jpg")).folder
    stored = json.loads((folder / "metadata.json").read_text())
    del stored["is_held_out"]
    for audit in stored["audit"].values():
        del audit["pairs_of_each_class"]
    (folder / "metadata.json").write_text(json.dumps(stored))
    dataset = Dataset(folder, "old")
    assert not dataset.is_held_out and "Classes: run, wave" in audit_text(dataset)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Phrase;Image", "waving;a.jpg", ";", "wave;a.jpg"], [("wave", "")]),
        (["image,verb,object", "a.jpg,Hold,Cup"], [("hold", "cup")]),
        ([BOXED, "a.jpg,hold,cup,,,,,,,,", "a.jpg,run"], [("hold", "cup"), ("run", "")]),
        ([BOXED, "a.jpg,hold,cup,1,2,30,40"], [("hold", "cup", HUMAN)]),
        ([BOXED, "a.jpg,hold,cup", f"a.jpg,hold,cup,{CORNERS}"], [("hold", "cup", HUMAN, THING)]),
        (["image,phrase,h_x1,h_y1,h_x2,h_y2", "a.jpg,running,1,2,30,40"], [("run", "", HUMAN)]),
        (
            [
                PREDICTED,
                f"a.jpg,ride,bicycle,0.9,{CORNERS},a person riding a bike,0",
                "a.jpg,smoke,,0.8,1,2,30,40,,,,,smoking,0",
                "a.jpg,hold,mug,0.7,1,2,30,40,,,,,hold mug,0",
                "a.jpg,,,,,,,,,,,,waving,",
            ],
            [
                ("ride", "bicycle", HUMAN, THING),
                ("smoke", "", HUMAN),
                ("hold", "mug", HUMAN),
                ("wave", ""),
            ],
        ),
    ],
)
def test_rows_give_the_boxes_that_they_have(tmp_path, lines, expected):
    assert read(sheet(tmp_path, *lines)) == {"a.jpg": expected}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["file,label", "a.jpg,run"], "starts with image,phrase"),
        (["image,phrase"], "has no interaction"),
        (["image,phrase,phrase", "a.jpg,run,wave"], "two 'phrase' columns"),
        (["image,phrase", "a.jpg,run,wave"], "row 2: .* has 3 cells"),
        (["image,phrase", 'a.jpg,"run, wave"'], "row 2: .* is a list"),
        (["image,phrase", "a.jpg,run", "a.jpg,none"], "row 2: .*both 'none' and 'run'"),
        ([BOXED.replace("h_x2", "hx2"), f"a.jpg,hold,cup,{CORNERS}"], "no 'h_x2' column"),
        (["image,phrase,xmin,ymin,xmax,ymax", "a.jpg,run,1,2,3,4"], "'h_x1' .*it has 'xmin'"),
        ([BOXED, "a.jpg,hold,cup,,,,,5,6,7,8"], "row 2: h_x1 is empty"),
        ([BOXED, f"a.jpg,hold,,{CORNERS}"], "row 2: the object has a box but no name"),
        ([BOXED, "a.jpg,,,1,2,3,4"], "row 2: verb is empty"),
        ([PREDICTED, f"a.jpg,fix,car,1,{CORNERS},washing a car,0"], "row 2: .* are 'fix car'"),
    ],
)
def test_rows_that_do_not_settle_their_labels_are_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(sheet(tmp_path, *lines))


def test_boxes_and_folders_are_mixed(tmp_path):
    pictures(tmp_path, "images/a.jpg", "holding a cup/b.jpg", "holding a cup/c.jpg", "run/d.jpg")
    shutil.copy(tmp_path / "images/a.jpg", tmp_path / "run/copy.jpg")
    pictures(tmp_path, "day1/e.jpg", "day1/f.jpg", "old photos/g.jpg")
    rows = (f"{name},hold,cup,{CORNERS}" for name in ("a.jpg", "holding a cup/b.jpg", "day1/e.jpg"))
    boxed = ("hold", "cup", HUMAN, THING)
    assert read(sheet(tmp_path, BOXED, *rows)) == {
        "a.jpg": [boxed, ("run", "")],
        "b.jpg": [boxed],
        "c.jpg": [("hold", "cup")],
        "d.jpg": [("run", "")],
        "e.jpg": [boxed],
    }
    assert "left out: day1/f.jpg, old photos/g.jpg." in notes(tmp_path)
    assert [*read(tmp_path / "labels.csv")] == ["a.jpg", "b.jpg", "e.jpg"]


def test_a_folder_beside_labels_is_no_phrase_unless_one_plainly_is(tmp_path):
    sheet(pictures(tmp_path, "a.jpg", "archive/b.jpg"), BOXED, f"a.jpg,hold,cup,{CORNERS}")
    assert [*read(tmp_path)] == ["a.jpg"] and "left out: archive/b.jpg" in notes(tmp_path)


def test_labelme_boxes_some_photographs_of_a_folder(tmp_path):
    pictures(tmp_path, "hold cup/a.jpg", "hold cup/b.jpg")
    labelme(tmp_path / "hold cup/a.json", shape("person", 0), shape("cup", 9, description="hold"))
    assert [len(own[0]) for own in read(tmp_path).values()] == [4, 2]
    assert "left out" not in notes(tmp_path)


def test_missing_boxes_pass_the_checks_of_frames_and_detections(tmp_path):
    pictures(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    rows = (
        "a.jpg,run,,1,2,300,40,,,,,train",
        "b.jpg,hold,cup,,,,,,,,,train",
        "c.jpg,run,,,,,,,,,,test",
    )
    row = {"category_id": 1, "bbox": [1, 2, 190, 38], "score": 0.9}
    for split, name in ("train", "a.jpg"), ("test", "c.jpg"):
        (tmp_path / f"detections_{split}.json").write_text(json.dumps([row | {"image_id": name}]))
    dataset = prepare(sheet(tmp_path, f"{BOXED},split", *rows))
    audit, found = dataset.audit["train"], records(dataset)
    assert found["a.jpg"].pairs.human_boxes.tolist() == [[1, 2, 200, 40]]
    assert found["c.jpg"].detections.objects.tolist() == [dataset.vocabulary.person]
    assert audit["pair_boxes_clipped"] == audit["people"] == audit["pairs_without_boxes"] == 1
    assert audit["pairs_with_only_the_person_boxed"] == 1
    assert audit["objects_never_detected"] == ["cup"]

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (300, 100)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(InputError, match="--stored-pixels"):
        prepare(tmp_path)
