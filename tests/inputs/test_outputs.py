import json
import os
import signal
import types
import zlib

import matplotlib.font_manager
import numpy as np
import pytest
from PIL import Image, ImageDraw

from rbpasta_jax import cli
from rbpasta_jax.answers.interactions import Interaction, Prediction
from rbpasta_jax.commands import model_options
from rbpasta_jax.drawing import lettering
from rbpasta_jax.reporting import prediction_files, stops
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.errors import InputError

GREY = Photograph.of(np.full((48, 480, 3), 128, np.uint8))
LISTS = prediction_files.list_names(label_studio=True)


def answer(phrase, thing="", box=None):
    return Interaction("run", thing, 0.5, (1, 2, 30, 40), box, phrase, 3, {}, {}, {}, {})


def write(folder, names=("a.jpg",), phrase="run", then=lambda: None):
    inputs = [folder / "photos" / name for name in names]
    for path in inputs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with prediction_files.prediction_writer(folder, inputs, draw=True, label_studio=True) as add:
        for name in prediction_files.list_photographs(inputs):
            add(name, Prediction([answer(phrase)], GREY))
        then()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def drawings(path):
    return [entry["drawing"] for entry in json.loads(path.read_text())["images"]]


def test_the_lists_hold_each_phrase_and_leave_a_missing_box_empty(tmp_path):
    found = [answer("=run, fast"), *(answer(own, "track", (5, 6, 7, 8)) for own in "ab")]
    (photograph := tmp_path / "a.jpg").touch()
    options = {"draw": False, "label_studio": True}
    with prediction_files.prediction_writer(tmp_path, [photograph], **options) as add:
        add("a.jpg", Prediction(found, GREY))
    assert (tmp_path / "predictions.csv").read_text().splitlines() == [
        "image,verb,object,score,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2,phrase,person",
        'a.jpg,run,,0.5,1.0,2.0,30.0,40.0,,,,,"\'=run, fast",3',
        *(f"a.jpg,run,track,0.5,1.0,2.0,30.0,40.0,5.0,6.0,7.0,8.0,{own},3" for own in "ab"),
    ]
    listing = json.loads((tmp_path / "predictions.json").read_text())
    assert (listing["format_version"], listing["complete"]) == (2, True)
    assert listing["images"][0]["interactions"] == [one.to_dict() for one in found]
    (task,) = json.loads((tmp_path / prediction_files.TASKS).read_text())
    assert task["predictions"][0]["result"][-1]["labels"] == ["run"]


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_only_our_own_lists_are_replaced(tmp_path, name, earlier_calls):
    for _ in range(earlier_calls):
        write(tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("mine\n")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} is not as"):
        write(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", LISTS)
def test_a_list_that_is_edited_during_a_call_is_kept_and_so_is_the_new_one(tmp_path, name):
    write(tmp_path)
    ours, numbered = contents(tmp_path), name.replace(".", "-2.")
    with pytest.raises(InputError, match=f"results are in {numbered}"):
        write(tmp_path, then=lambda: (tmp_path / name).write_text("mine"))
    assert contents(tmp_path) == ours | {name: b"mine", numbered: ours[name]}


@pytest.mark.parametrize("kind", ["theirs", "link", "folder", "edited meanwhile"])
def test_a_drawing_makes_way_for_what_is_not_ours(tmp_path, kind):
    path = tmp_path / "a.interactions.jpg"
    if kind == "edited meanwhile":
        write(tmp_path)
        write(tmp_path, then=lambda: path.write_text("mine"))
    else:
        makers = {"theirs": path.write_text, "link": path.symlink_to}
        makers.get(kind, lambda _: path.mkdir())("mine")
        write(tmp_path)
    write(tmp_path)
    assert drawings(tmp_path / "predictions.json") == ["a-2.interactions.jpg"]
    assert path.is_symlink() or path.is_dir() or path.read_text() == "mine"


def test_drawings_of_one_name_are_numbered(tmp_path):
    write(tmp_path, ["1/a.jpg", "2/A.jpg", "a-2.jpg"])
    stems = [name.partition(".")[0] for name in drawings(tmp_path / "predictions.json")]
    assert stems == ["a", "A-2", "a-2-2"] and len(list(tmp_path.glob("*.jpg"))) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_keeps_both_the_finished_results_and_the_earlier_ones(tmp_path, number):
    write(tmp_path)
    earlier, handler = contents(tmp_path), signal.signal(number, signal.SIG_DFL)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        write(tmp_path, ["a.jpg", "b.jpg"], "jog", lambda: signal.raise_signal(number))
    assert signal.signal(number, handler) == signal.SIG_DFL
    now, listing = contents(tmp_path), tmp_path / "predictions.unfinished.json"
    assert earlier.items() <= now.items() and now["predictions.unfinished.csv"].count(b"jog") == 2
    assert json.loads(listing.read_text())["complete"] is False
    assert drawings(listing) == ["a.unfinished.interactions.jpg", "b.interactions.jpg"]
    assert now["a.unfinished.interactions.jpg"] == now["b.interactions.jpg"]
    write(tmp_path)
    assert {*contents(tmp_path)} == {*earlier, "b.interactions.jpg"}


def test_a_stop_waits_for_a_write():
    steps = []
    with pytest.raises(SystemExit, match="143"), stops.as_exceptions():
        with stops.held():
            signal.raise_signal(signal.SIGTERM)
            steps.append("written")
        steps.append("went on")
    assert steps == ["written"]


@pytest.mark.parametrize("ending", ["", f',"crc32":{{"predictions.csv":{zlib.crc32(b"old")}}}'])
def test_an_earlier_releases_folder_is_taken_over_but_for_what_was_edited(tmp_path, ending):
    for name in "a.interactions.jpg", "b.interactions.jpg", "predictions.csv":
        (tmp_path / name).write_text("old")
    entries = ",\n".join(f'{{"drawing":"{stem}.interactions.jpg"}}' for stem in "ab")
    listing = tmp_path / "predictions.json"
    listing.write_text(f'{{"format_version":1,"images":[\n{entries}\n]{ending}}}\n')
    os.utime(tmp_path / "b.interactions.jpg", (listing.stat().st_mtime + 60,) * 2)
    write(tmp_path, ["a.jpg", "b.jpg"])
    assert drawings(listing) == ["a.interactions.jpg", "b-2.interactions.jpg"]
    assert [name for name, own in contents(tmp_path).items() if own == b"old"] == [
        "b.interactions.jpg"
    ]


@pytest.mark.parametrize("looks", [True, False])
def test_damage_behind_a_header_is_named_and_the_rest_are_done(
    tmp_path, monkeypatch, capsys, looks
):
    class Model:
        batch_size, vocabulary = 3, types.SimpleNamespace(verbs=(), objects=())

        def __call__(self, photographs):
            assert not looks or all(one.pixels.size for one in photographs)
            return [Prediction([answer("a run")], one) for one in photographs]

    monkeypatch.setattr(model_options, "load_predictor", lambda *_, **__: Model())
    (tmp_path / ".seen").mkdir()
    for name in "a.jpg", "b.jpg", "c.jpg", ".seen/d.jpg":
        Image.effect_noise((99, 99), 50).save(tmp_path / name)
    os.truncate(tmp_path / "b.jpg", 2000)
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 of 3 files"):
            cli.main(["predict", str(tmp_path), f"--output={tmp_path}"])
    printed = capsys.readouterr()
    assert "b.jpg: the image is damaged" in printed.err and "c.jpg: a run 0.50" in printed.out
    assert drawings(tmp_path / "predictions.json") == ["a.interactions.jpg", "c.interactions.jpg"]
    assert os.listdir(tmp_path / ".seen") == ["d.jpg"]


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
