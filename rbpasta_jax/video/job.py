"""`rbpasta predict` on clips. Every step is a generator, so memory does not grow with a clip."""

import itertools
import math
import pathlib
import sys
from collections.abc import Iterator, Sequence
from typing import Protocol

from tqdm import tqdm

from rbpasta_jax.inference.interactions import Prediction
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.video import outputs
from rbpasta_jax.video.clips import FPS, FRAME_RATE, Clip, check_rates
from rbpasta_jax.video.events import Sample, events_of, followed, smoothed
from rbpasta_jax.video.reading import Reader, sampled
from rbpasta_jax.video.tracking import Tracker
from rbpasta_jax.video.writing import drawing_to
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import scratch_folder
from tfds_hicodet.spreadsheets import text_cell

_BAR = "{l_bar}{bar}| {n:.1f}/{total_fmt} s [{elapsed}<{remaining}]"


class Predictor(Protocol):
    batch_size: int

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]: ...


def predict_clips(
    predictor: Predictor,
    clips: Sequence[Clip],
    folder: pathlib.Path,
    *,
    threshold: float,
    fps: float = FPS,
    frame_rate: float = FRAME_RATE,
    draw: bool = True,
) -> None:
    """Writes events.csv and the drawn clips. Damaged clips raise, once all else is written.

    Args:
      threshold: the least smoothed score of an event.
      fps: how many frames a second the predictor sees.
      frame_rate: that of numbered frames.
    """
    check_rates(fps, frame_rate)
    outputs.check_folder(folder, clips, draw=draw)
    damaged, anything_read = [], False
    with scratch_folder(folder) as partial:
        with (partial / outputs.EVENTS).open("w", encoding="utf-8", newline="") as table:
            table.write("video,track,verb,object,start,end,score\n")
            for clip, name in zip(clips, outputs.drawn_names(clips), strict=True):
                reader, count = Reader(clip, frame_rate), 0
                moments = smoothed(_samples(predictor, reader, fps, clip.name), threshold)
                if first := next(moments, None):
                    moments, anything_read = itertools.chain([first], moments), True
                if first and draw:  # a second decoder trails the first, in place of kept frames
                    moments = drawing_to(partial / name, Reader(clip, frame_rate), moments)
                for event in events_of(moments):
                    cells = map(text_cell, map(str, (clip.name, *event.act)))
                    numbers = f"{event.start:.3f},{event.end:.3f},{event.score:.4g}"
                    table.write(f"{','.join(cells)},{numbers}\n")
                    count += 1
                if first and draw:
                    outputs.publish(partial / name, folder)
                if first:
                    print(f"{clip.name}: {count:,} event{'s' * (count != 1)}")
                if reader.fault:
                    kept = " What could be read is kept." * bool(first)
                    print(f"{clip.path}: {reader.fault}.{kept}", file=sys.stderr)
                    damaged.append(clip.name)
        if anything_read:
            outputs.publish(partial / outputs.EVENTS, folder)
            print(f"The events are in {folder / outputs.EVENTS}.")
    if damaged:
        raise InputError(f"could not read all of {', '.join(damaged)}. Copy or convert it again.")


def _samples(predictor: Predictor, reader: Reader, fps: float, name: str) -> Iterator[Sample]:
    frames, tracker = sampled(reader, fps), Tracker()
    with tqdm(desc=name, bar_format=_BAR, disable=None, leave=False, smoothing=0) as bar:
        while batch := list(itertools.islice(frames, predictor.batch_size)):
            found = predictor.batch([Photograph.of(frame.pixels()) for frame in batch])
            bar.total = reader.seconds and math.ceil(10 * max(reader.seconds, batch[-1].end)) / 10
            bar.update(batch[-1].end - bar.n)
            for frame, prediction in zip(batch, found, strict=True):
                yield followed(tracker, frame.start, frame.end, prediction)
