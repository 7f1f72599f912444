import collections
import io
import json
import shutil
import struct
import subprocess
import sys
import weakref
import zlib

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

import rbpasta_jax
from rbpasta_jax import cli
from tests.stand_ins import (
    BALL,
    DETR,
    PERSON,
    ColourDetector,
    edit_json,
    flip_a_bit,
    picture,
    read_rows,
)
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError

pytestmark = pytest.mark.usefixtures("colour_detector")


def test_the_package_and_the_command_load_without_jax():
    code = "import sys, rbpasta_jax.commands.predict; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_the_runs_boxes_it_repeats_the_runs_predictions(predict, demo_run, tmp_path):
    source = demo_run.source
    results = predict(
        source / "images/test",
        f"--detections={source / 'detections_test.json'}",
        f"--keypoints={source / 'keypoints_test.json'}",
        "--no-drawings",
    )
    expected = collections.defaultdict(list)
    for row in read_rows(demo_run.workdir / "predictions.csv"):
        expected[row["image"]].append(row)
    rows = read_rows(tmp_path / "out/predictions.csv")
    assert len(results) == 31 and list(rows[0]) == [*row, "phrase", "person"]
    for name, wanted in expected.items():
        wanted.sort(key=lambda row: -float(row["score"]))
        own = [row for row in rows if row["image"] == name]
        scores = [[float(row["score"]) for row in table] for table in (own, wanted[:20])]
        np.testing.assert_allclose(*scores, rtol=1e-3)
        assert (own[0]["verb"], own[0]["object"]) == (wanted[0]["verb"], wanted[0]["object"])

    best = results[0]["interactions"][0]
    assert tuple(best["attention"]) == tuple(best["rule"]) == PARTS
    assert min(best["rule"].values()) < 1 and 0 <= best["part_states"]["foot"]["kick"] <= 1
    x1, y1, x2, y2 = best["part_boxes"]["hip"]
    assert best["human_box"][0] < (x1 + x2) / 2 < best["human_box"][2] and y1 < y2


def test_a_phone_photograph_is_turned_upright_and_keeps_its_own_pixels(predictor, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture((4000, 3000)).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    prediction = predictor(tmp_path / "a.jpg")
    best, frame = prediction.interactions[0], [4000, 3000] * 2
    np.testing.assert_allclose(
        [best.human_box, best.object_box], [PERSON, BALL] * np.array(frame), atol=8
    )
    drawing = prediction.draw()
    assert drawing.getpixel((240, 300))[0] > 200 > drawing.getpixel((240, 300))[2]


def test_every_form_of_an_image_gives_the_same(predictor, tmp_path):
    picture().save(path := tmp_path / "a.png")
    expected, pixels = predictor(str(path)).interactions, np.asarray(picture())
    assert {found.verb for found in expected} == {"hold", "kick", "sit_on", "hug"}
    for form in path, path.read_bytes(), picture(), picture(mode="RGBA"), pixels:
        assert predictor(form).interactions == expected
    nobody, somebody = predictor([np.zeros((5, 5, 3), np.uint8), path])
    assert nobody.interactions == [] and somebody.interactions == expected
    for many in np.stack([pixels] * 2), (path, pixels), iter([path, path]):
        assert [one.interactions for one in predictor(many)] == [expected] * 2
    assert predictor([]) == []


BOXES = [("person", [16, 24, 64, 108]), ("Sports Ball", (64, 84, 96, 108), 1.0)]
POSE = np.tile([40.0, 60, 1], (17, 1)) + np.arange(17)[:, None] * [1, 2, 0]


def test_named_boxes_and_keypoints_replace_the_networks(predictor):
    expected = predictor(picture()).interactions
    assert predictor(picture(), [*BOXES, ("zebra", [0, 0, 9, 9])]).interactions == expected
    assert (
        predictor(picture(), BOXES[:1]).interactions == predictor(picture(), []).interactions == []
    )
    posed, plain = predictor([picture()] * 2, [BOXES, None], [[POSE], None])
    assert plain.interactions == expected and not expected[0].part_boxes
    assert set(posed.interactions[0].part_boxes) == set(PARTS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros((5, 5, 3))], "uint8 of shape"),
        ([np.zeros((5, 5), np.uint8)], "uint8 of shape"),
        ([None], "Give a file's path"),
        ([b"junk"], "not an image"),
        (["nowhere.jpg"], "cannot read nowhere.jpg"),
        ([picture(), [(1, [16, 24, 64, 108])]], "entry 1.*the object"),  # COCO's number for person
        ([picture(), [("persn", [16, 24, 64, 108])]], "knows no 'persn'.*person"),
        ([picture(), [[16, 24, 64, 108]]], r"must be \(name, corners\)"),
        ([picture(), [("person", [64, 24, 16, 108])]], "x1, y1, x2, y2"),
        ([picture(), [("person", [16, 24, 64, np.nan])]], "the box"),
        ([picture(), [("person", [16, 24, 64, 108], 90)]], "from 0 to 1"),
        ([picture(), None, [POSE]], "keypoints need boxes"),
        ([picture(), BOXES, [POSE, POSE]], "2 poses for 1 people"),
        ([[picture()] * 3, [BOXES]], "each of the 3 images"),
    ],
)
def test_bad_arguments_are_named(predictor, arguments, message):
    with pytest.raises(InputError, match=message):
        predictor(*arguments)


def crowd(people):
    shapes = ("person", [5, 10, 65, 190]), ("sports_ball", [55, 90, 85, 120])
    boxes = [(n, np.add(b, [100 * i, 0] * 2)) for i in range(people) for n, b in shapes]
    return Image.new("RGB", (100 * people, 200), "grey"), boxes


def test_everyone_in_a_crowd_is_scored_with_their_own_object(demo_run, caplog):
    found = rbpasta_jax.Predictor(demo_run.workdir, pose="", top=10**6)(*crowd(60)).interactions
    triplets = {(one.human_box[0] // 100, one.object_box[0] // 100, one.verb) for one in found}
    assert len(found) == len(triplets) == 60 * 60 * 4 and "Left out" not in caplog.text
    best = {one.human_box[0]: one.object_box[0] for one in reversed(found)}
    assert best == {100 * i + 5: 100 * i + 55 for i in range(60)}


def test_the_limit_on_a_crowd_is_announced(predictor, caplog):
    image, boxes = crowd(130)
    assert predictor(image, [boxes[0], *boxes[1::2]], None).interactions
    assert "Left out 0 people and 2 objects: the best 128" in caplog.text


def test_only_the_threshold_and_top_cut_the_lists(predict):
    picture().save("a.png")

    def scores(*words):
        return [found["score"] for found in predict("a.png", *words, fresh=True)[0]["interactions"]]

    whole = scores()
    assert len(whole) == 4 and whole == sorted(whole, reverse=True) and whole[-1] < 0.1
    assert scores("--top=3") == whole[:3]
    assert scores(f"--threshold={(whole[1] + whole[2]) / 2}") == whole[:2]
    with pytest.raises(SystemExit, match="Give 0 to 1"):
        scores("--threshold=50")


def test_an_empty_answer_says_why(predict, capsys):
    Image.new("RGB", (160, 120)).save("1.png")
    picture(ball="white").save("2.png")
    picture().save("3.png")
    results = predict(".", "--threshold=1", "--find", "kick sports_ball", fresh=True)
    nobody, nothing, low = (one["reason"] for one in results)
    assert (nobody, nothing) == ("no person was found", "a person was found, but no sports_ball")
    assert low.startswith("low scores: none reaches 1; the best is kick sports_ball at 0.")
    assert f"1.png: {nobody}\n2.png: {nothing}\n3.png: {low}" in capsys.readouterr().out
    assert predict("3.png", "--threshold=0", fresh=True)[0]["reason"] == ""


def test_an_animation_is_announced(predict, capsys):
    picture().save("a.gif", save_all=True, append_images=[picture(ball="white")])
    picture().save("b.gif")
    assert all(one["interactions"] for one in predict("."))
    errors = capsys.readouterr().err
    assert "a.gif: only its first frame" in errors and "b.gif" not in errors


def test_label_studio_tasks_hold_the_answers(predict, tmp_path):
    picture().save("a.png")
    (result,) = predict("a.png", "--label-studio", "--threshold=0", fresh=True)
    (task,) = json.loads((tmp_path / "out/label_studio_tasks.json").read_text())
    person, ball, relation = task["predictions"][0]["result"]
    assert task["data"]["image"].endswith("/a.png")
    assert [person["value"][key] for key in ("x", "y", "width", "height")] == [10, 20, 30, 70]
    assert ball["value"]["rectanglelabels"] == ["sports_ball"]
    assert relation["labels"] == [found["verb"] for found in result["interactions"]]
    assert 'value="wear"' in (tmp_path / "out/label_studio_config.xml").read_text()


def test_a_clip_and_a_photograph_go_through_one_command(predict, tmp_path):
    picture().save("a.png")
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("h264", 10, width=160, height=120, options={"qp": "0"})
        for _ in range(20):
            container.mux(stream.encode(av.VideoFrame.from_image(picture())))
        container.mux(stream.encode())
    words = ["--threshold=0", "--find", "kick sports_ball"]
    assert len(predict("clip.mp4", "a.png", *words, fresh=True)) == 1
    (event,) = read_rows(tmp_path / "out/events.csv")
    assert [event[key] for key in ("video", "verb", "object")] == [
        "clip.mp4",
        "kick",
        "sports_ball",
    ]
    assert (float(event["start"]), float(event["end"])) == pytest.approx((0, 2), abs=0.11)
    assert len(list(tmp_path.glob("out/*.mp4"))) == 1


def test_one_flipped_bit_in_the_weights_is_refused(workdir):
    flip_a_bit(workdir / "model/weights.safetensors")
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        rbpasta_jax.Predictor(workdir)


def test_a_description_that_lacks_any_key_is_refused(workdir):
    whole = (path := workdir / "model/rbpasta.json").read_text()
    removals = [lambda own, key=key: own.pop(key) for key in json.loads(whole)]
    removals += [lambda own: own["config"]["model"].pop("rivals")]
    removals += [lambda own: own["vocabulary"].pop("verbs")]
    for remove in removals:
        path.write_text(whole)
        edit_json(path, remove)
        with pytest.raises(InputError, match=r"rbpasta\.json"):
            rbpasta_jax.Predictor(workdir)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(predict, own_pieces, tmp_path, value):
    piece = own_pieces.Piece(lambda triplets: np.full(len(triplets.pairs), value), 1, "")
    own_pieces.factor.pieces["knowledge"] = piece
    picture().save("a.png")
    with pytest.raises(SystemExit, match="'knowledge' gave a score that is not finite"):
        predict("a.png", fresh=True)
    assert not (tmp_path / "out/predictions.csv").exists()


def test_odd_files_work_and_unreadable_ones_are_named(predict, tmp_path, capsys):
    picture(mode="RGBA", background=(255, 0, 0, 0)).save("=café au lait.png")
    Image.new("RGB", (1, 1)).save("dot.png")
    Image.new("RGB", (4000, 1)).save("line.png")
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(SystemExit, match="1 of 4 files"):
        predict(".")
    assert "broken.jpg: not an image" in capsys.readouterr().err
    alpha, dot, line = json.loads((tmp_path / "out/predictions.json").read_bytes())["images"]
    np.testing.assert_allclose(alpha["interactions"][0]["human_box"], [16, 24, 64, 108], atol=1)
    assert dot["interactions"] == line["interactions"] == []
    assert {row["image"] for row in read_rows(tmp_path / "out/predictions.csv")} == {
        "'=café au lait.png"
    }
    assert all((tmp_path / "out" / one["drawing"]).is_file() for one in (alpha, dot, line))


def test_a_locked_folder_is_named_and_the_rest_are_done(predict, tmp_path, as_a_user, capsys):
    picture().save("a.png")
    (tmp_path / "lost+found").mkdir(0)
    with pytest.raises(SystemExit, match="1 of the folders or files"):
        predict(".")
    assert "lost+found: Permission denied" in capsys.readouterr().err
    assert {row["image"] for row in read_rows(tmp_path / "out/predictions.csv")} == {"a.png"}


def test_a_bomb_is_refused_before_any_model_loads(tmp_path, capsys):
    Image.new("1", (1, 1)).save(data := io.BytesIO(), "PNG")
    png = data.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    (tmp_path / "b.png").write_bytes(png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:])
    with pytest.raises(SystemExit, match="no photograph could be read"):
        cli.main(["predict", str(tmp_path), "--workdir=missing", f"--output={tmp_path / 'out'}"])
    assert "megapixels" in capsys.readouterr().err


def test_drawings_overwrite_neither_each_other_nor_an_input(predict, tmp_path):
    names = ["x/a.png", "y/a.png", "y/A.jpg", "x/a.interactions.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture().save(name)
    before = [(tmp_path / name).read_bytes() for name in names]
    results = predict(*names, output="x")
    assert [one["image"] for one in results] == names
    assert len({one["drawing"].lower() for one in results}) == 4
    assert [(tmp_path / name).read_bytes() for name in names] == before
    assert predict("y", output="y") == predict("y", output="y")  # drawings are not taken as input


def test_a_runs_own_predictions_are_not_overwritten(predict, demo_run):
    picture().save("a.png")
    with pytest.raises(SystemExit, match="is a run"):
        predict("a.png", output=str(demo_run.workdir))


def test_photographs_are_let_go_as_they_are_done(predict, monkeypatch):
    for number in range(8):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(f"{number}.png")
    seen, held, find = [], [], ColourDetector.find

    def watching(self, image):
        seen.append(weakref.ref(image))
        held.append(sum(reference() is not None for reference in seen))
        return find(self, image)

    monkeypatch.setattr(ColourDetector, "find", watching)
    predict(".", "--no-drawings")
    assert len(held) == 8 and max(held) <= 3


def test_an_export_stands_alone_and_names_no_local_path(demo_run, predictor, tmp_path, own_pieces):
    expected = predictor(picture()).interactions
    own_pieces.detector.pieces["detr"] = own_pieces.Piece(ColourDetector, 1, "")  # as if built in
    detr, workdir = tmp_path / "detr", shutil.copytree(demo_run.workdir / "model", tmp_path / "run")
    detr.mkdir()
    (detr / "config.json").write_text(json.dumps(DETR))
    (detr / "model.safetensors").write_text("model.safetensors")
    description = json.loads((workdir / "rbpasta.json").read_text())
    description["config"]["detector"] |= {"name": str(detr), "pose": ""}
    (workdir / "rbpasta.json").write_text(json.dumps(description))

    command = ["export", f"--workdir={workdir}", f"--output={tmp_path / 'model'}"]
    cli.main(command)
    with pytest.raises(SystemExit, match="exists already"):
        cli.main(command)
    shutil.rmtree(detr), shutil.rmtree(workdir)
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert (moved / "detector/model.safetensors").read_text() == "model.safetensors"
    assert str(tmp_path.parent) not in (moved / "rbpasta.json").read_text()
    assert rbpasta_jax.Predictor(moved)(picture()).interactions == expected
