import types

import matplotlib.font_manager
import numpy as np
import pytest
from PIL import Image, ImageDraw

from rbpasta_jax.inference import lettering
from rbpasta_jax.reporting import prediction_files
from tfds_hicodet.errors import InputError

NOTHING = types.SimpleNamespace(
    interactions=[],
    threshold=0.1,
    reason="",
    photograph=types.SimpleNamespace(size=(4, 4)),
    draw=lambda: Image.new("RGB", (4, 4)),
)


def write(folder, names=("a.jpg",)):
    with prediction_files.prediction_writer(folder, [], draw=True) as add:
        for name in names:
            add(name, NOTHING)


@pytest.mark.parametrize("name", [prediction_files.CSV, prediction_files.JSON])
@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_only_our_own_lists_are_replaced(tmp_path, name, earlier_calls):
    for _ in range(earlier_calls):
        write(tmp_path)
    theirs = prediction_files._HEADER + b"a.jpg,hold,cup,1,0,0,1,1,0,0,1,1\n"
    (tmp_path / name).write_bytes(theirs)
    with pytest.raises(InputError, match=f"{name} is not as"):
        write(tmp_path)
    assert (tmp_path / name).read_bytes() == theirs


def test_numbering_drawings_of_one_name_tries_each_number_once(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(prediction_files, "_identity", lambda path: tried.append(path) or str(path))
    write(tmp_path, [f"{number}/a.jpg" for number in range(100)])
    assert len(list(tmp_path.glob("*.jpg"))) == 100 and len(tried) <= 200


def test_a_letter_is_drawn_from_another_font_or_its_font_is_asked_for(monkeypatch):
    def drawn(text):
        page = Image.new("L", (60, 30))
        lettering.write(ImageDraw.Draw(page), text, 0, 0, size=19, colour="white", room=60)
        return np.asarray(page)

    other = lettering._USUAL.replace("DejaVuSans", "STIXGeneral")
    monkeypatch.setattr(matplotlib.font_manager, "findSystemFonts", lambda: [other])
    monkeypatch.setattr(lettering, "_font_with", lettering._font_with.__wrapped__)
    monkeypatch.setattr(lettering, "log", types.SimpleNamespace(warning=(said := []).append))
    hiragana = drawn("の")
    assert not said
    assert (hiragana != drawn("ꦗ")).any() and len(said) == 1 and "JAVANESE" in said[0]
