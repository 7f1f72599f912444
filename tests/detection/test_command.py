import json

import numpy as np
import pytest
from PIL import Image

from rbpasta_jax import cli
from rbpasta_jax.detection import coco_writer
from rbpasta_jax.detection.detector import Detector
from rbpasta_jax.detection.photographs import list_photographs
from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results

NAMES = ["a_001.png", "café 2.PNG"]


@pytest.fixture
def detect(tiny, monkeypatch):
    (tiny / "photos").mkdir()
    for shade, name in enumerate(NAMES):
        Image.new("RGB", (40, 30), (200 * shade, 9, 9)).save(tiny / "photos" / name)
    monkeypatch.chdir(tiny)
    command = ["detect", "photos", "--output=out/d.json", "--detector=detr", "--size=32"]
    return lambda *options: cli.main([*command, "--pose=vitpose", *options])


def test_the_dataset_reader_takes_the_output(detect, tiny):
    detect("--keypoints=k.json")
    found, owners = coco_results.read_detections("out/d.json", NAMES, ["cat", "person"])
    expected = Detector("detr", size=32)([np.asarray(Image.open(f"photos/{NAMES[1]}"))])[0]
    np.testing.assert_allclose(found.boxes[owners == 1], expected.clipped((40, 30)).boxes, atol=0.3)
    assert set(found.objects) == {1}
    np.testing.assert_array_equal(coco_results.read_poses("k.json", NAMES)[0].boxes, found.boxes)
    assert [path.name for path in (tiny / "out").iterdir()] == ["d.json"]


def test_an_unreadable_file_is_named_and_only_it_is_done_again(detect, tiny, capsys, monkeypatch):
    seen, original = [], Detector.__call__
    monkeypatch.setattr(Detector, "__call__", lambda self, x: seen.extend(x) or original(self, x))
    (tiny / "photos" / "b3.jpg").write_text("not an image")
    with pytest.raises(SystemExit, match="1 of 3 files"):
        detect()
    assert "b3.jpg" in capsys.readouterr().err
    assert {e["image_id"] for e in json.loads((tiny / "out/d.json").read_text())} == {1, 2}

    with pytest.raises(SystemExit):
        detect("--threshold=0.1")
    assert len(seen) == 4  # other settings reuse nothing

    Image.new("RGB", (40, 30)).save(tiny / "photos" / "b3.jpg")
    detect()
    assert len(seen) == 5
    assert {e["image_id"] for e in json.loads((tiny / "out/d.json").read_text())} == {1, 2, 3}


@pytest.mark.parametrize("path", ["out/d.json", "photos", "photos/a_001.png"])
def test_an_output_overwrites_nothing_else(detect, path):
    with pytest.raises(SystemExit, match=r"Name (a|another) file"):
        detect(f"--keypoints={path}")


def test_listing(tmp_path):
    for name in ["a/x.JPG", "a/deep/y.png", "a/._x.JPG", "a/.cache/z.jpg", "a/n.txt", "b/x.JPG"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(list_photographs([tmp_path / "a", tmp_path / "a/x.JPG"])) == ["y.png", "x.JPG"]
    assert all(name == str(path) for name, path in list_photographs([tmp_path]).items())
    (tmp_path / "empty").mkdir()
    for name, message in [("empty", "no photographs"), ("typo", "does not exist")]:
        with pytest.raises(InputError, match=message):
            list_photographs([tmp_path / name])


def test_ids():
    assert coco_writer.image_ids(["a_07.jpg", "b8.jpg"]) == {"a_07.jpg": 7, "b8.jpg": 8}
    for names in ["a1.jpg", "b01.jpg"], ["a1.jpg", "b.jpg"]:
        assert list(coco_writer.image_ids(names).values()) == names
    assert coco_writer.category_ids(["drill", "sports_ball"]) == {0: "drill", 1: 37}
    labels = [hico.coco_objects().get(index, "n/a") for index in range(91)]
    assert list(coco_writer.category_ids(labels)) == list(hico.coco_objects())
