"""Timed frames in, events out: for a camera, any other stream, and the clips of `predict`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from rbpasta_jax.answers.interactions import Prediction
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.video.clips import FPS, check_rate
from rbpasta_jax.video.events import Event, Moment, Smoother, Timeline, followed
from rbpasta_jax.video.tracking import Tracker
from tfds_hicodet.errors import InputError

_SLACK = 6e-4  # seconds, for clocks that count in milliseconds


class Predictor(Protocol):
    batch_size: int
    threshold: float

    def batch(self, photographs: Sequence[Photograph]) -> list[Prediction]: ...


class _Shown(NamedTuple):
    start: float
    image: Any


class Watcher:
    """Follows the people in one stream, and says when each begins and ends doing something.

    Each event is given twice: with `end` None when it begins, and again when it has ended.

    Args:
      predictor: what it asks about the frames.
      threshold: the least smoothed score of an event. By default, the predictor's.
      fps: how many frames a second the predictor sees.
      batch_size: how many of those are scored at once. More is later, but quicker on a GPU.
      on_moment: called with each sample once it is smoothed, for drawing.
    """

    def __init__(
        self,
        predictor: Predictor,
        *,
        threshold: float | None = None,
        fps: float = FPS,
        batch_size: int = 1,
        on_moment: Callable[[Moment], None] | None = None,
    ) -> None:
        check_rate("fps", fps)
        self._threshold = predictor.threshold if threshold is None else threshold
        if not 0 <= self._threshold <= 1:
            raise InputError(f"the threshold cannot be {threshold}. Give 0 to 1.")
        self._predictor, self._fps, self._batch_size = predictor, fps, batch_size
        self._on_moment = on_moment
        self._shown: _Shown | None
        self._begin()

    @property
    def going(self) -> list[Event]:
        """The events that have begun and not ended."""
        return list(self._timeline.going.values())

    def see(self, frame: Any, time: float) -> list[Event]:
        """Takes the next frame, and returns the events that are now known to have begun or ended.

        Args:
          frame: an RGB array, or anything else that a `Predictor` takes as one image. Or a
            function that returns one, which is called later, and only if the frame is scored.
          time: when it was taken, in seconds on any clock that does not go back.
        """
        time = self._checked(time)
        shown = _Shown(time, frame if callable(frame) else Photograph.of(frame))
        if self._shown is None:
            self._origin = self._now = time
        before, self._shown = self._shown, shown
        if before and time > before.start:
            self._step = time - before.start
            self._sample(before, time)
        return self._score() if len(self._due) >= self._batch_size else []

    def finish(self, time: float | None = None) -> list[Event]:
        """Ends the stream and every event in it. A frame after this begins a new stream.

        Args:
          time: until when the last frame lasts. By default, as long as the one before it.
        """
        if self._shown:
            end = self._shown.start + self._step if time is None else self._checked(time)
            if end > self._shown.start:
                self._sample(self._shown, end)
        return self._score() + self.stop()

    def stop(self) -> list[Event]:
        """As `finish`, but at once: the stream ends with what has been scored."""
        end = self._due[0].start if self._due else self._now
        events = self._changes(self._smoother.finish(end)) + self._timeline.finish()
        self._begin()
        return events

    def watch(self, frames: Iterable[tuple[Any, float]]) -> Iterator[Event]:
        """`see` for each frame and its time, and then `finish`."""
        for frame, time in frames:
            yield from self.see(frame, time)
        yield from self.finish()

    def _begin(self) -> None:
        self._tracker, self._timeline = Tracker(), Timeline()
        self._smoother = Smoother(self._threshold)
        self._shown = None
        self._due: list[_Shown] = []
        self._origin, self._now, self._step, self._tick = 0.0, 0.0, 1 / self._fps, -math.inf

    def _checked(self, time: float) -> float:
        if not math.isfinite(time):
            raise InputError(f"a frame's time cannot be {time}. Give seconds.")
        if self._shown and time < self._shown.start:
            raise InputError(
                f"the time went back from {self._shown.start} to {time}. Use a clock such as "
                "time.monotonic(), or call finish() before another stream."
            )
        return float(time)

    def _sample(self, shown: _Shown, end: float) -> None:
        """Takes the frame that is on show at each multiple of 1 / fps, once."""
        self._now = end
        if (ticks := (end - self._origin - _SLACK) * self._fps) > self._tick:
            image = shown.image() if callable(shown.image) else shown.image
            (photograph := Photograph.of(image)).pixels  # noqa: B018 - damage must not jam the queue
            self._due.append(_Shown(shown.start, photograph))
            self._tick = math.ceil(ticks)

    def _score(self) -> list[Event]:
        due = self._due
        predictions = self._predictor.batch([own.image for own in due]) if due else []
        self._due, moments = [], []
        for shown, prediction in zip(due, predictions, strict=True):
            sample = followed(self._tracker, shown.start, self._now, prediction)
            moments += self._smoother.add(sample)
        return self._changes(moments)

    def _changes(self, moments: Iterable[Moment]) -> list[Event]:
        events = []
        for moment in moments:
            events += self._timeline.add(moment)
            if self._on_moment:
                self._on_moment(moment)
        return events
