"""One Predictor, or one output folder, and many questions."""

import io
import multiprocessing
import pathlib
import shutil
import sys
import tempfile

import av
import jax
import pytest

from rbpasta_jax import Predictor, cli
from rbpasta_jax.configs import default
from rbpasta_jax.stages.views import EmbedPhrases
from tests.questions.painted import IDLE, KICKS, SALUTES, SMOKES, ball, paint, passing, person
from tests.stand_ins import read_rows, snapshot

KICK = "kick a ball"
MIXED = paint(SALUTES, KICKS, SMOKES, balls=[ball(1)], places=3)


def counts(looked):
    return tuple(map(len, looked))


def test_find_holds_for_one_call_and_no_network_runs_again(looked):
    ask = Predictor(find=KICK)
    first = ask(MIXED)
    assert passing(first) == {(1, KICK)} and counts(looked) == (1, 3)
    assert passing(ask(MIXED, find=["smoking", "ride a bike"])) == {(2, "smoking")}
    assert passing(ask(first.photograph, find="smokes")) == {(2, "smokes")}
    assert ask(MIXED).interactions == first.interactions and counts(looked) == (1, 3)


@pytest.mark.parametrize("is_given", [False, True])
def test_a_taught_model_answers_other_phrases_as_the_built_in_one(taught, looked, is_given):
    boxes = [("sports_ball", ball(1)), *(("person", person(place)) for place in range(3))]
    ask, boxes = Predictor(taught), boxes if is_given else None
    assert passing(ask(MIXED, boxes)) == {(0, "salute")}
    others = ask(MIXED, boxes, find=[KICK, "smoking"])
    mixed = ask(MIXED, boxes, find=[KICK, "a man saluting", "smoking"])
    assert counts(looked) == (not is_given, 3)
    assert passing(mixed) == {(0, "a man saluting"), (1, KICK), (2, "smoking")}
    assert [own for own in mixed.interactions if own.verb != "salute"] == others.interactions
    assert others.interactions == Predictor(find=[KICK, "smoking"])(MIXED, boxes).interactions


def test_an_export_answers_other_phrases_offline(taught, published, tmp_path, monkeypatch):
    find = ["salute", KICK, "polish a bike"]
    expected = Predictor(taught, find=find)(MIXED)
    cli.main(["export", f"--workdir={taught}", f"--output={tmp_path / 'model'}"])
    monkeypatch.delitem(published, default.SIGLIP)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "empty"))
    assert Predictor(tmp_path / "model", find=find)(MIXED).interactions == expected.interactions
    assert passing(expected) == {(0, "salute"), (1, KICK)}


def test_a_shipped_phrase_needs_no_text_tower(calls, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    embedded = calls(EmbedPhrases)
    Predictor()(MIXED, find=[KICK, "smoking", "hug a woman"])
    assert not embedded


def test_it_takes_file_objects(tmp_path):
    ask, upload = Predictor(find=KICK), io.BytesIO()
    MIXED.save(upload, "PNG")  # which leaves it at its end
    MIXED.save(tmp_path / "a.png")
    with (tmp_path / "a.png").open("rb") as file:
        found = [ask(file), *ask([upload, file])]
    assert [own.interactions for own in found] == [ask(MIXED).interactions] * 3
    assert passing(found[0]) == {(1, KICK)} and found[0].draw().width >= MIXED.width


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_gets_an_error():
    def work():
        for attempt in lambda: ask(MIXED), lambda: ask.batch([]), Predictor:
            with pytest.raises(RuntimeError, match="spawn"):
                attempt()
        sys.exit(7)

    ask, worker = Predictor(find=KICK), multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(120)
    worker.kill()
    assert worker.exitcode == 7


def test_it_works_with_a_read_only_home(tmp_path, monkeypatch, as_a_user):
    (home := tmp_path / "home").mkdir(0o555)
    monkeypatch.setenv("HOME", str(home))
    for name in "TFDS_DATA_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    assert passing(Predictor(find="boot a ball")(MIXED)) == {(1, "boot a ball")}
    assert not any(home.iterdir())


def test_the_hosts_jax_settings_are_left_alone(taught, request):
    name = "jax_persistent_cache_min_compile_time_secs"
    request.addfinalizer(lambda own=jax.config.values[name]: jax.config.update(name, own))
    jax.config.update(name, 1)  # JAX's default, which our commands change
    before = dict(jax.config.values)
    Predictor(taught)(MIXED, find=["salute", KICK])
    assert jax.config.values == before


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photos").mkdir()
    MIXED.save(tmp_path / "photos/a.png")
    return tmp_path / "photos/a.png"


def test_predict_reuses_what_it_saw_and_gives_what_it_would_afresh(predict, photo, taught, looked):
    predict(photo, "--find", KICK)
    later = [["--find", "smoking", "ride a bike"], ["--find", KICK, "--threshold=0.5"]]
    later += [[f"--workdir={taught}"], [f"--workdir={taught}", "--find", "salute", KICK]]
    reused = [predict(photo, *words) for words in later]
    assert counts(looked) == (1, 3)
    assert [own[0]["interactions"][0]["person"] for own in reused[:3]] == [2, 1, 0]
    assert reused == [predict(photo, *words, output=f"new{i}") for i, words in enumerate(later)]
    assert counts(looked) == (5, 15)


def test_a_changed_photograph_or_model_is_looked_at_anew(
    predict, photo, looked, painted_siglip, tmp_path
):
    def best(*words):
        answer = predict(photo, "--find", KICK, *words)[0]["interactions"][0]
        return answer["person"], answer["object_box"]

    assert best() == (1, list(ball(1)))
    paint(KICKS, IDLE, IDLE, balls=[ball(0)], places=3).save(photo)  # the same people's boxes
    assert best() == (0, list(ball(0))) and counts(looked) == (2, 6)
    assert best("--detector=no-balls") == (0, None) and counts(looked) == (3, 6)
    own = shutil.copytree(painted_siglip, tmp_path / "siglip")
    best(f"--caption-model={own}")
    assert counts(looked) == (3, 6)
    (own / "model.safetensors").write_text("other weights")
    best(f"--caption-model={own}")
    assert counts(looked) == (3, 9)


@pytest.fixture
def clip(photo):
    with av.open(path := photo.with_name("clip.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 5, width=300, height=140, pix_fmt="bgr0")
        for index in range(10):
            frame = MIXED.copy()
            frame.putpixel((0, 0), (128, 128, index))
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return path


def test_a_clip_is_looked_at_once(predict, clip, looked, tmp_path):
    predict(clip, "--find", KICK, "--no-drawings")
    once = counts(looked)
    predict(clip, "--find", "smoking", "--no-drawings")
    assert counts(looked) == once > (1, 3)
    predict(clip, "--find", "smoking", "--no-drawings", output="new")
    reused, fresh = (read_rows(tmp_path / name / "events.csv") for name in ("out", "new"))
    assert reused == fresh and [row["phrase"] for row in reused] == ["smoking"]


def test_nothing_of_a_photograph_is_kept_outside_the_output(
    predict, photo, clip, taught, tmp_path, monkeypatch
):
    for name in "HOME", "TFDS_DATA_DIR", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def outside():
        files = snapshot(tmp_path) | snapshot(taught)
        return {path: own for path, own in files.items() if tmp_path / "out" not in path.parents}

    paint().save("nobody.png")
    words = [f"--workdir={taught}", "--find", "salute", "boot a ball"]
    predict("nobody.png", *words)  # keeps the phrases' vectors
    before = outside()
    predict(photo, clip, *words)
    assert outside() == before and any(pathlib.Path("out/.seen").glob("views-*"))
