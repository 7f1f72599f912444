import dataclasses
import pathlib
import runpy
import sys

import numpy as np
import pytest

import rbpasta_jax
from rbpasta_jax import InputError, Watcher
from tests.video.test_video import RED, Riders, pan, predict, scene


def test_an_event_is_told_soon_after_it_begins_and_ends_on_the_callers_clock():
    watcher, buffer, told = Watcher(Riders()), scene(), []
    for time in np.arange(60) / 10:
        buffer[:] = scene((50, RED)) if 1 <= time < 3 else scene()  # as a camera reuses it
        told += [(time, event) for event in watcher.see(buffer, 500 + time)]
        assert len(watcher.going) == len(told) % 2
    (first, begun), (second, ended) = told
    assert (begun.track, begun.phrase, begun.start, begun.end) == (1, "riding", 501, None)
    assert ended == dataclasses.replace(begun, end=503) and begun.human_box == (50, 30, 66, 70)
    assert first < 2.2 and second < 4.2 and watcher.finish() == []


@pytest.mark.parametrize("fps", [0.5, 1, 2, 4, 30])
@pytest.mark.parametrize("frames", [1, 15, 30])
def test_a_short_stream_gives_its_event(frames, fps):
    watcher = Watcher(Riders(), fps=fps)
    for _ in range(2):  # it is as new after each stream
        assert not any(watcher.see(scene((50, RED)), n / 30) for n in range(min(frames, 15)))
        told = [one for n in range(15, frames) for one in watcher.see(scene((50, RED)), n / 30)]
        begun, ended = told + watcher.finish(frames / 30)
        assert (begun.end, ended.track, ended.start, ended.end) == (None, 1, 0, frames / 30)


def test_an_event_goes_on_while_its_object_is_missed():
    class Blinking(Riders):
        def one(self, photograph):
            prediction = super().one(photograph)
            if len(self.sizes) % 2:
                (found,) = prediction.interactions
                prediction.interactions[0] = dataclasses.replace(found, object_box=None)
            return prediction

    _, ended = Watcher(Blinking()).watch((scene((50, RED)), n / 4) for n in range(12))
    assert (ended.start, ended.end, ended.object) == (0, 3, "bicycle")


@pytest.mark.parametrize(("time", "message"), [(4, "went back"), (float("nan"), "cannot be nan")])
def test_a_bad_time_is_refused_and_the_stream_goes_on(time, message):
    (watcher := Watcher(Riders())).see(scene((50, RED)), 5)
    with pytest.raises(InputError, match=message):
        watcher.see(scene(), time)
    assert watcher.finish(6)[-1].end == 6


def test_the_example_finds_the_events_that_the_command_finds(tmp_path, monkeypatch, capsys):
    ((*_, start, end, _, _),) = predict([clip := pan(tmp_path / "a.mp4")], tmp_path, fps=2)
    monkeypatch.setitem(vars(rbpasta_jax), "Predictor", lambda find: Riders(phrases=find))
    monkeypatch.setattr(sys, "argv", ["", str(clip), "cycling"])
    runpy.run_path(str(pathlib.Path(__file__).parents[2] / "examples/live_frames.py"))
    assert capsys.readouterr().out.splitlines()[-2:] == [
        f"{float(start):.1f} s: person 1 begins: cycling",
        f"{float(end):.1f} s: person 1 ends: cycling",
    ]
