import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import rbpasta_jax
from rbpasta_jax import InputError, Interaction, Prediction
from rbpasta_jax.drawing import pictures
from rbpasta_jax.stages.photograph import Photograph

HUMAN, BIKE = (60, 40, 180, 200), (300, 200, 450, 300)
RIDE = Interaction("ride", "bicycle", np.float32(0.75), HUMAN, BIKE, "on a bike", 0, {}, {}, {}, {})
WAVE = Interaction("wave", "", 0.5, HUMAN, None, "<b>waving", np.int64(1), {}, {}, {}, {})


@pytest.fixture
def prediction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (600, 400)).save("a.png")
    return Prediction([RIDE, WAVE], Photograph.of("a.png"))


def test_dictionaries_and_rows_are_plain(prediction):
    plain = prediction.to_dict()
    assert plain == json.loads(prediction.to_json()) == json.loads(json.dumps(plain))
    assert (plain["image"], plain["size"]) == ("a.png", [600, 400])
    assert [*plain["interactions"][1]] == [field.name for field in dataclasses.fields(WAVE)]
    ride, wave = json.loads(json.dumps(prediction.to_rows()))
    assert [*ride.values()] == ["a.png", "ride", "bicycle", 0.75, *HUMAN, *BIKE, "on a bike", 0]
    assert [*wave] == [*ride] and wave["o_x1"] is wave["o_y2"] is None


@pytest.mark.parametrize(("boxes", "expected"), [("human", [HUMAN] * 2), ("object", [BIKE])])
def test_supervision_gets_arrays_of_one_length(prediction, boxes, expected):
    fields = prediction.to_supervision(boxes, phrases=["sit", "on a bike"])
    np.testing.assert_array_equal(fields["xyxy"], expected)
    assert fields["class_id"].tolist() == [1, 2][: len(expected)]
    assert fields["data"]["class_name"][0] == "on a bike"
    assert {own.shape for own in [fields["confidence"], *fields["data"].values()]} == {
        (len(expected),)
    }
    assert Prediction([], prediction.photograph).to_supervision(boxes)["xyxy"].shape == (0, 4)


def test_fiftyone_gets_a_corner_and_a_size_as_shares_of_the_photograph(prediction):
    (ride,) = prediction.to_fiftyone("object")
    assert (ride["label"], ride["bounding_box"]) == ("on a bike", [0.5, 0.5, 0.25, 0.25])
    with pytest.raises(InputError, match="'human' or 'object'"):
        prediction.to_fiftyone("person")


def test_a_notebook_shows_text_as_text_and_outlasts_the_file(prediction, tmp_path):
    prediction.photograph.forget_pixels()
    page = prediction._repr_html_()
    assert "data:image/jpeg" in page and "&lt;b&gt;waving" in page and "<b>" not in page
    (tmp_path / "a.png").unlink()
    assert "on a bike" in (page := prediction._repr_html_()) and "changed or gone" in page


def test_an_answer_without_a_box_is_drawn_as_its_person_alone(prediction):
    both, alone = prediction.draw(), Prediction([WAVE], prediction.photograph).draw()
    assert alone.getpixel((60, 120)) == (0xF0, 0xB0, 0)
    assert both.crop(BIKE).getbbox() and not alone.crop((190, 0, 600, 400)).getbbox()


def test_each_phrase_is_in_the_key_and_a_near_copy_is_not():
    synonym = dataclasses.replace(RIDE, phrase="cycling")
    copy = dataclasses.replace(RIDE, human_box=(61, 40, 180, 200))
    assert pictures._by_pair([RIDE, synonym, copy, WAVE]) == [[RIDE, synonym], [WAVE]]


def test_the_public_names_load_only_what_they_need():
    code = """
import sys
from rbpasta_jax import Event, InputError, Interaction, Prediction, Watcher, __version__
import rbpasta_jax.commands.predict
sys.exit(", ".join({"av", "jax", "matplotlib"} & {*sys.modules}) or None)"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {*rbpasta_jax.__all__} <= {*dir(rbpasta_jax)} and not hasattr(rbpasta_jax, "Other")
