"""One frame: boxes that go in or come out are those of the upright photograph."""

import json
import pathlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from rbpasta_jax import cli
from tests.stand_ins import picture

Turn = Image.Transpose
# How a camera stores the upright picture under each tag, from 2.
STORED_AS = [Turn.FLIP_LEFT_RIGHT, Turn.ROTATE_180, Turn.FLIP_TOP_BOTTOM, Turn.TRANSPOSE]
STORED_AS += [Turn.ROTATE_90, Turn.TRANSVERSE, Turn.ROTATE_270]
NAMES = [f"{tag}.png" for tag in range(1, 9)]
UPRIGHT = {"person": [16, 24, 48, 84], "sports_ball": [64, 84, 32, 24]}


@pytest.fixture(autouse=True)
def photographs(predict):
    pathlib.Path("photos").mkdir()
    for tag, image in enumerate([picture(), *map(picture().transpose, STORED_AS)], 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        image.save(f"photos/{tag}.png", exif=exif)


def detect(*words):
    cli.main(["detect", *words, "--output=found.json"])
    rows = json.loads(pathlib.Path("found.json").read_text())
    return {(row["file_name"], row["category_name"]): row["bbox"] for row in rows}


def test_detect_is_upright_and_its_output_feeds_predict(predict):
    assert detect("photos") == {(n, kind): box for n in NAMES for kind, box in UPRIGHT.items()}
    own = predict("photos")
    assert [one["size"] for one in own] == [[160, 120]] * 8
    assert own[0]["interactions"][0]["human_box"] == [16, 24, 64, 108]
    for results in own, predict("photos", "--detections=found.json"):
        assert [one["interactions"] for one in results] == [own[0]["interactions"]] * 8
    drawings = [np.asarray(Image.open(f"out/{one['drawing']}")) for one in own]
    assert all(np.array_equal(drawing, drawings[0]) for drawing in drawings)


def test_a_pil_image_and_bytes_are_upright_too(predictor):
    expected = predictor(picture()).interactions
    for path in pathlib.Path("photos").iterdir():
        with Image.open(path) as image:
            found = predictor([image, path.read_bytes()])
        assert [one.interactions for one in found] == [expected] * 2


def test_stored_pixels_ignore_the_tag(predict):
    assert detect("photos/6.png", "--stored-pixels")["6.png", "person"] == [24, 96, 84, 48]
    for words in [], ["--detections=found.json"]:
        (result,) = predict("photos/6.png", "--stored-pixels", *words)
        assert result["size"] == [120, 160]
        assert result["interactions"][0]["human_box"] == [24, 96, 108, 144]
