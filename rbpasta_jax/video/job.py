"""`rbpasta predict` on clips. No frames are collected, so memory does not grow with a clip."""

import math
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from tqdm import tqdm

from rbpasta_jax.answers.interactions import Prediction
from rbpasta_jax.reporting import stops
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.video import outputs
from rbpasta_jax.video.clips import FPS, FRAME_RATE, Clip, check_rates
from rbpasta_jax.video.events import Event
from rbpasta_jax.video.reading import Frame, Reader
from rbpasta_jax.video.watcher import Predictor, Watcher
from rbpasta_jax.video.writing import DrawnClip
from tfds_hicodet.errors import InputError
from tfds_hicodet.spreadsheets import text_cell

_BAR = "{l_bar}{bar}| {n:.1f}/{total_fmt} s [{elapsed}<{remaining}]"
_HEADER = "video,track,verb,object,start,end,score,phrase\n"


class _Stoppable:
    """A stop waits for the watcher's own steps, which are short, but not for a network."""

    def __init__(self, predictor: Predictor, threshold: float) -> None:
        self._predictor, self.threshold = predictor, threshold
        self.batch_size, self.scored = predictor.batch_size, 0

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]:
        with stops.held(False):
            predictions = self._predictor.batch(photographs)
        self.scored += len(predictions)
        return predictions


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

    If it is stopped, what was finished is kept under names that say so.

    Args:
      threshold: the least smoothed score of an event.
      fps: how many frames a second the predictor sees.
      frame_rate: that of numbered frames.
    """
    check_rates(fps, frame_rate)
    output, names = outputs.checked_folder(folder, clips, draw=draw)
    model, complete = _Stoppable(predictor, threshold), False
    damaged: list[str] = []

    def predict_clip(clip: Clip, name: str) -> None:
        reader, before, count, is_whole = Reader(clip, frame_rate), model.scored, 0, False
        # A second decoder trails the first, in place of kept frames.
        drawn = DrawnClip(drafts / name, Reader(clip, frame_rate))
        on_moment = drawn.write if draw else None
        watcher = Watcher(model, fps=fps, batch_size=model.batch_size, on_moment=on_moment)

        def write(events: Iterable[Event]) -> None:
            nonlocal count
            rows = [_row(clip.name, event) for event in events if event.end is not None]
            table.writelines(rows)
            count += len(rows)

        try:
            _watch(watcher, _with_progress(reader, clip.name), write)
            is_whole = True
        finally:
            with stops.held():
                write(watcher.stop())
                if drawn.close():
                    output.add_drawing(name, is_whole=is_whole)
        if was_read := model.scored > before:
            print(f"{clip.name}: {count:,} event{'s' * (count != 1)}")
        if reader.fault:
            kept = " What could be read is kept." * was_read
            print(f"{clip.path}: {reader.fault}.{kept}", file=sys.stderr)
            damaged.append(clip.name)

    with (
        output.drafts() as drafts,
        (drafts / outputs.EVENTS).open("w", encoding="utf-8", newline="") as table,
    ):
        table.write(_HEADER)
        try:
            for clip, name in zip(clips, names, strict=True):
                predict_clip(clip, name)
            complete = True
        finally:
            with stops.held():
                if model.scored:
                    table.close()
                    output.publish_drawings(complete=complete)
                    output.publish_lists([outputs.EVENTS], complete=complete)
    if model.scored:
        print(f"The events are in {folder / outputs.EVENTS}.")
    if damaged:
        raise InputError(f"could not read all of {', '.join(damaged)}. Copy or convert it again.")


def _watch(watcher: Watcher, frames: Iterable[Frame], write: Callable[[list[Event]], None]) -> None:
    end = None
    for frame in frames:
        with stops.held():
            write(watcher.see(frame.pixels, frame.start))
        end = frame.end
    with stops.held():
        write(watcher.finish(end))


def _with_progress(reader: Reader, name: str) -> Iterator[Frame]:
    with tqdm(desc=name, bar_format=_BAR, disable=None, leave=False, smoothing=0) as bar:
        for frame in reader:
            yield frame
            bar.total = reader.seconds and math.ceil(10 * max(reader.seconds, frame.end)) / 10
            bar.update(frame.end - bar.n)


def _row(clip: str, event: Event) -> str:
    names = map(text_cell, (clip, str(event.track), event.verb, event.object))
    numbers = f"{event.start:.3f},{event.end:.3f},{event.score:.4g}"
    return f"{','.join(names)},{numbers},{text_cell(event.phrase)}\n"
