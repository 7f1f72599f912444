import csv
import fractions
import hashlib
import re
import signal
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from rbpasta_jax.answers.interactions import Interaction, Prediction
from rbpasta_jax.video.clips import split_inputs
from rbpasta_jax.video.job import predict_clips
from rbpasta_jax.video.reading import Reader
from tfds_hicodet.errors import InputError

RED, BLUE = (224, 32, 32), (32, 32, 224)
MILLISECOND = fractions.Fraction(1, 1000)


class Riders:
    """Each red or blue patch is a rider. `score` takes the number of the sample."""

    batch_size, threshold = 3, 0.5

    def __init__(self, score=lambda _: 0.8, verb="ride", phrases=("riding",), thing="bicycle"):
        self.score, self.verb, self.phrases, self.thing = score, verb, phrases, thing
        self.sizes = []

    def batch(self, photographs):
        return list(map(self.one, photographs))

    def one(self, photograph):
        found, score = [], self.score(len(self.sizes))
        self.sizes.append(photograph.size)
        for person, colour in enumerate((RED, BLUE)):
            ys, xs = np.nonzero(np.abs(photograph.pixels - np.int16(colour)).max(-1) < 40)
            if len(xs) > 50 and score:
                box = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
                under = (box[0], box[3], box[2], box[3] + 10) if self.thing else None
                fields = self.verb, self.thing, score, box, under
                found += [Interaction(*fields, own, person, {}, {}, {}, {}) for own in self.phrases]
        return Prediction(found, photograph)


def scene(*riders):
    pixels = np.full((96, 320, 3), 96, np.uint8)
    for left, colour in riders:
        pixels[30:70, max(round(left), 0) : max(round(left) + 16, 0)] = colour
    return pixels


def film(path, picture, times, prepare=lambda stream: None, codec="h264", **options):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = 320, 96
        if path.suffix in (".mp4", ".mkv"):
            stream.time_base = stream.codec_context.time_base = MILLISECOND
        stream.codec_context.gop_size = 10
        stream.codec_context.max_b_frames = 2 * (path.suffix == ".avi")
        prepare(stream)
        for time in times:
            frame = av.VideoFrame.from_ndarray(picture(time))
            frame.time_base, frame.pts = MILLISECOND, round(1000 * time)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def pan(path, seconds=3, **options):
    times = np.arange(25 * seconds) / 25
    return film(path, lambda time: scene((10 + 90 * (time % 3), RED)), times, **options)


def events(folder):
    with (folder / "events.csv").open(encoding="utf-8", newline="") as file:
        return [list(row.values()) for row in csv.DictReader(file)]


def predict(sources, folder, predictor=None, **options):
    clips, _ = split_inputs(sources)
    predict_clips(predictor or Riders(), clips, folder, threshold=0.5, **options)
    return events(folder)


def decoded(path):
    with av.open(str(path)) as container:
        return [
            (frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]


def test_a_fast_pan_is_one_event_and_a_clip_that_players_open(tmp_path):
    rows = predict([pan(tmp_path / "clip.mp4")], tmp_path, riders := Riders(), fps=1)
    assert rows == [["clip.mp4", "1", "ride", "bicycle", "0.000", "3.000", "0.8", "riding"]]
    assert (
        (tmp_path / "events.csv")
        .read_text()
        .startswith("video,track,verb,object,start,end,score,phrase\n")
    )
    assert len(riders.sizes) == 3
    with av.open(str(drawn := tmp_path / "clip.interactions.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, container.duration) == ("h264", "yuv420p", 3_000_000)
    assert drawn.read_bytes().index(b"moov") < drawn.read_bytes().index(b"mdat")
    time, pixels = decoded(drawn)[37]  # between two samples, the box is on the rider
    yellow = np.flatnonzero((pixels[50, :, 1] > 140) & (pixels[50, :, 2] < 90))
    assert yellow.mean() == pytest.approx(18 + 90 * time, abs=3)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "h264"), ("a.MOV", "h264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4"),
     ("b.avi", "h264"),
     ("a.ts", "h264"), ("a.mpg", "mpeg2video"), ("a.flv", "flv"), ("a.wmv", "wmv2")],
)  # fmt: skip
def test_the_usual_files_are_read_whole(tmp_path, name, codec):
    ((*_, start, end, _, _),) = predict([pan(tmp_path / name, codec=codec)], tmp_path, draw=False)
    starts = [frame.start for frame in Reader(split_inputs([tmp_path / name])[0][0], 1)]
    assert starts == pytest.approx(np.arange(75) / 25, abs=0.01)
    assert (float(start), float(end)) == pytest.approx((0, 3), abs=0.05)
    assert not list(tmp_path.glob("*.mp4"))


def test_scores_are_smoothed_along_a_track(tmp_path):
    scores = [0.1, 0.1, 0.9, 0.1, 0.1, 0.1, 0.1, 0.1, 0.7, 0.7, 0.7, 0, 0.7, 0.2, 0.7, 0.7, 0.7]
    riders = Riders((scores + [0.1] * 9).__getitem__)
    clip = film(tmp_path / "a.mp4", lambda _: scene((50, RED)), np.arange(120) / 20)
    assert [row[1:] for row in predict([clip], tmp_path, riders)] == [
        ["1", "ride", "bicycle", "2.000", "4.250", "0.7", "riding"]
    ]


def test_a_variable_rate_keeps_its_times(tmp_path):
    times = [0, 0.04, 0.08, 1, 4, 4.5, 4.52, 5, 5.5, 5.54]
    clip = film(tmp_path / "a.mp4", lambda t: scene((50, RED)) if t == 1 else scene(), times)
    assert predict([clip], tmp_path)[0][4:6] == ["1.000", "4.000"]
    assert [time for time, _ in decoded(tmp_path / "a.interactions.mp4")] == pytest.approx(times)


def test_a_clock_that_leaps_is_joined_up(tmp_path):
    times = np.arange(50) / 25 + np.repeat([0, 100_000], 25)
    clip = film(tmp_path / "a.mkv", lambda _: scene((50, RED)), times)
    assert predict([clip], tmp_path)[0][4:6] == ["0.000", "2.000"]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_phones_clip_is_turned_upright(tmp_path, turns, mirrored):
    (picture := scene())[:40, :40] = RED

    def hold(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    (clip,), _ = split_inputs([film(tmp_path / "a.mp4", lambda _: picture, [0], hold)])
    expected = np.rot90(picture, turns)[:, :: -1 if mirrored else 1]
    (frame,) = Reader(clip, 25)
    assert np.abs(frame.pixels() - expected.astype(int)).mean() < 3


def test_pixels_that_are_not_square_are_stretched(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = fractions.Fraction(3, 2)

    predict([pan(tmp_path / "a.mp4", 1, prepare=widen)], tmp_path, riders := Riders())
    assert set(riders.sizes) == {(480, 96)}


def test_numbered_frames_go_by_number_and_a_damaged_one_is_named(tmp_path, capsys):
    (frames := tmp_path / "ride").mkdir()
    for number in {*range(5, 25)} - {17}:
        picture = scene((50, RED)) if number >= 15 else scene()
        Image.fromarray(picture[:95, :319]).save(frames / f"f{number}.png")
    expected = [["ride/f%04d.png", "1", "ride", "bicycle", "2.000", "4.000", "0.8", "riding"]]
    assert predict([frames / "f%04d.png"], tmp_path, frame_rate=5) == expected
    assert len(decoded(tmp_path / "ride.interactions.mp4")) == 19
    (frames / "f20.png").write_bytes(b"")
    with pytest.raises(InputError, match="ride/f"):
        predict([frames / "f%04d.png"], tmp_path / "again", frame_rate=5)
    assert events(tmp_path / "again") == expected and "f20.png" in capsys.readouterr().err


def test_clips_of_one_name_are_told_apart_and_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=a,b/clip.mp4", "é:x/clip.mp4"]
    for name in names:
        pan(tmp_path / name, 1)
    rows = predict([*names, names[0]], tmp_path / "out", Riders(verb="@ride"))
    assert [row[:3] for row in rows] == [["'" + names[0], "1", "'@ride"], [names[1], "1", "'@ride"]]
    drawn = {path.name for path in (tmp_path / "out").glob("*.mp4")}
    assert drawn == {"clip.interactions.mp4", "clip-2.interactions.mp4"}


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_damaged_clip_keeps_what_was_read_and_is_named(tmp_path, capsys, name):
    cut = pan(tmp_path / name, 6, **{"movflags": "+faststart"} if "mp4" in name else {})
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    (empty := tmp_path / "empty.mp4").touch()
    with pytest.raises(InputError, match=f"all of {name}, empty.mp4\\. "):
        predict([cut, empty, pan(tmp_path / "whole.mp4")], out := tmp_path / "out")
    (first, *_, end, _, _), (second, *_) = events(out)
    assert (first, second) == (name, "whole.mp4") and 1 < float(end) < 5
    assert decoded(out / "cut.interactions.mp4")[-1][0] == pytest.approx(float(end), abs=0.1)
    assert re.search(f"{name}: it is (damaged|cut short) at", capsys.readouterr().err)
    assert not (out / "empty.interactions.mp4").exists()


def test_a_list_that_names_another_file_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pan(tmp_path / "other.ts")
    (script := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.ts\n")
    assert decoded(script)  # FFmpeg would
    with pytest.raises(InputError, match=r"list\.mp4"):
        predict([script], tmp_path, riders := Riders())
    assert not riders.sizes and not (tmp_path / "events.csv").exists()


def test_only_our_own_unedited_files_are_replaced(tmp_path):
    clip = pan(tmp_path / "a.mp4", 1)
    assert predict([clip], tmp_path) == predict([clip], tmp_path)
    with pytest.raises(InputError, match="one of the inputs"):
        predict([clip, tmp_path / "a.interactions.mp4"], tmp_path)
    for path in (tmp_path / "events.csv", tmp_path / "a.interactions.mp4"):
        path.write_bytes(edited := path.read_bytes() + b"mine")
        with pytest.raises(InputError, match=f"{path.name} is not as"):
            predict([clip], tmp_path, riders := Riders())
        assert path.read_bytes() == edited and not riders.sizes
        path.unlink()


def test_an_earlier_releases_folder_is_taken_over(tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in "events.csv", "a.interactions.mp4":
        (out / name).write_text(name)
        with (out / ".video.sha256").open("a") as digests:
            digests.write(hashlib.sha256(name.encode()).hexdigest() + "\n")
    assert len(predict([pan(tmp_path / "a.mp4", 1)], out)) == 1
    assert len(decoded(out / "a.interactions.mp4")) == 25


def test_events_that_are_edited_during_a_call_are_kept(tmp_path):
    predict([clip := pan(tmp_path / "a.mp4", 1)], tmp_path)
    editing = Riders(lambda _: (tmp_path / "events.csv").write_text("mine") and 0.8)
    with pytest.raises(InputError, match=r"results are in events-2\.csv"):
        predict([clip], tmp_path, editing)
    assert (tmp_path / "events.csv").read_text() == "mine"
    assert "ride,bicycle" in (tmp_path / "events-2.csv").read_text()


@pytest.mark.parametrize("is_first_call", [True, False])
def test_a_stop_keeps_what_was_scored_beside_any_earlier_result(tmp_path, is_first_call):
    clips, out = [pan(tmp_path / "a.mp4", 1), pan(tmp_path / "b.mp4")], tmp_path / "out"
    if not is_first_call:
        predict(clips, out, Riders(phrases=["cycling"]))
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}
    stopped = Riders(lambda n: signal.raise_signal(signal.SIGTERM) if n == 4 + 6 else 0.8)
    with pytest.raises(SystemExit, match="143"):
        predict(clips, out, stopped)
    assert (out / "events.unfinished.csv").read_text().splitlines()[1:] == [
        "a.mp4,1,ride,bicycle,0.000,1.000,0.8,riding",
        "b.mp4,1,ride,bicycle,0.000,1.480,0.8,riding",
    ]
    assert len(decoded(out / "b.unfinished.interactions.mp4")) == 37
    assert {path: path.read_bytes() for path in before} == before
    assert (out / "events.csv").exists() != is_first_call
    assert len(predict(clips, out)) == 2 and not list(out.glob("*unfinished*"))


def test_two_phrases_for_an_action_without_an_object_each_get_their_event(tmp_path):
    runners = Riders(verb="run", phrases=["=run", "running, fast"], thing="")
    assert predict([pan(tmp_path / "a.mp4", 1)], tmp_path, runners) == [
        ["a.mp4", "1", "run", "", "0.000", "1.000", "0.8", phrase]
        for phrase in ("'=run", "running, fast")
    ]
    _, pixels = decoded(tmp_path / "a.interactions.mp4")[0]
    assert pixels[70, 18, 1] > 140 and np.abs(pixels[80, :40] - np.int16(96)).max() < 20


def test_bad_input_is_one_message(tmp_path):
    clip = pan(tmp_path / "a.mp4", 1)
    for source, options, message in [
        (tmp_path / "b.mp4", {}, "not a file on this machine"),
        (tmp_path / "%d.jpg", {}, "no file fits"),
        (clip, {"fps": 0}, "--fps cannot be"),
        (clip, {"frame_rate": float("nan")}, "--frame-rate cannot be"),
    ]:
        with pytest.raises(InputError, match=message):
            predict([source], tmp_path, **options)
    assert split_inputs(["a.jpg", clip, tmp_path])[1] == ["a.jpg", tmp_path]


def test_a_clip_ten_times_as_long_takes_the_same_memory(tmp_path):
    def peak(seconds):
        clip = pan(tmp_path / f"{seconds}.mp4", seconds)
        tracemalloc.start()
        predict([clip], tmp_path)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    _, short, long = map(peak, (1, 3, 30))  # the first loads the font
    assert long < short + 6 * scene().nbytes


def test_inputs_are_sorted_and_checked_without_heavy_imports():
    code = "import sys, rbpasta_jax.video.outputs; assert not {'av', 'jax'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
