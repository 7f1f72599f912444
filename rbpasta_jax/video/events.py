"""From each sample's interactions to steady events. Holds only a second or two at a time."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from rbpasta_jax.answers.interactions import Box, Prediction
from rbpasta_jax.video.tracking import Tracker
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON

STEADY_SECONDS = 0.6  # a shorter event is dropped, and a shorter gap is bridged
_SAME_THING_IOU = 0.7


class Act(NamedTuple):
    track: int  # the person's
    verb: str
    object: str
    phrase: str


class Sighting(NamedTuple):
    time: float
    score: float
    human_box: Box
    object_box: Box | None
    object_track: int | None


class Sample(NamedTuple):
    start: float
    end: float
    acts: dict[Act, Sighting]


class Moment(NamedTuple):
    """A sample after smoothing, with the acts that reach the threshold."""

    start: float
    end: float
    scores: dict[Act, float]
    sightings: dict[Act, list[Sighting]]  # from the samples around it too


@dataclasses.dataclass(frozen=True)
class Event:
    """A stretch of time in which one person does one thing."""

    track: int  # the person's number in the stream, from 1
    verb: str
    object: str  # empty for an action without one
    phrase: str  # as it was typed
    start: float
    end: float | None  # None while it goes on
    score: float  # the mean over its time so far
    human_box: Box  # where the person was last seen doing it
    object_box: Box | None


def followed(tracker: Tracker, start: float, end: float, prediction: Prediction) -> Sample:
    names: list[str] = []
    boxes: list[Box] = []

    def place(name: str, box: Box) -> int:
        """A near-copy of a better-scored box is the same thing."""
        overlaps = iou(np.reshape(boxes, (-1, 4)), np.array(box)) * [own == name for own in names]
        if overlaps.max(initial=0) >= _SAME_THING_IOU:
            return int(overlaps.argmax())
        names.append(name)
        boxes.append(box)
        return len(boxes) - 1

    found, photograph = prediction.interactions, prediction.photograph
    people = [place(PERSON, one.human_box) for one in found]
    things = [one.object_box and place(one.object, one.object_box) for one in found]
    in_pixels = np.reshape(boxes, (-1, 4)) / photograph.zoom
    numbers = tracker.follow(start, names, in_pixels, photograph.pixels)
    acts: dict[Act, Sighting] = {}
    for one, person, thing in zip(found, people, things, strict=True):
        if one.verb != NO_INTERACTION:
            track = None if thing is None else numbers[thing]
            sighting = Sighting(start, one.score, one.human_box, one.object_box, track)
            act = Act(numbers[person], one.verb, one.object, one.phrase)
            acts.setdefault(act, sighting)  # the best
    return Sample(start, end, acts)


class Smoother:
    """A running median by time. A mean would blur an event's edges, and dip at each miss."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._before: collections.deque[Sample] = collections.deque()
        self._ahead: collections.deque[Sample] = collections.deque()

    def add(self, sample: Sample) -> list[Moment]:
        """The moments that no later sample can change. A sample lasts until the next."""
        self._extend(sample.start)
        self._ahead.append(sample)
        return self._ending_by(sample.start - STEADY_SECONDS)

    def finish(self, end: float) -> list[Moment]:
        self._extend(end)
        return self._ending_by(end)

    def _extend(self, end: float) -> None:
        if self._ahead:
            self._ahead[-1] = self._ahead[-1]._replace(end=end)

    def _ending_by(self, time: float) -> list[Moment]:
        before, ahead, moments = self._before, self._ahead, []
        while ahead and ahead[0].end <= time:
            while before and before[0].end <= ahead[0].start - STEADY_SECONDS:
                before.popleft()
            moments.append(_median(ahead[0], [*before, *ahead], self._threshold))
            before.append(ahead.popleft())
        return moments


def _median(sample: Sample, around: list[Sample], threshold: float) -> Moment:
    middle = (sample.start + sample.end) / 2
    spans = np.array([(one.start, one.end) for one in around])
    seconds = np.diff(spans.clip(middle - STEADY_SECONDS, middle + STEADY_SECONDS))[:, 0]
    scores = {}
    for act in sorted(
        {a for one in around for a, own in one.acts.items() if own.score >= threshold}
    ):
        values = [one.acts[act].score if act in one.acts else -np.inf for one in around]
        median = float(np.quantile(values, 0.5, weights=seconds, method="inverted_cdf"))
        if median >= threshold:
            scores[act] = median
    sightings = {act: [one.acts[act] for one in around if act in one.acts] for act in scores}
    return Moment(sample.start, sample.end, scores, sightings)


class Timeline:
    """Gives each event twice: when it begins, without an end, and when it has ended."""

    def __init__(self) -> None:
        self.going: dict[Act, Event] = {}
        self._now = 0.0

    def add(self, moment: Moment) -> list[Event]:
        changes = [self._end(act) for act in list(self.going) if act not in moment.scores]
        for act, score in moment.scores.items():
            start = moment.start
            if so_far := self.going.get(act):
                start = so_far.start
                share = (moment.end - moment.start) / (moment.end - start)
                score = so_far.score + share * (score - so_far.score)
            seen = min(moment.sightings[act], key=lambda one: abs(one.time - moment.start))
            self.going[act] = Event(*act, start, None, score, seen.human_box, seen.object_box)
            changes += [] if so_far else [self.going[act]]
        self._now = moment.end
        return changes

    def finish(self) -> list[Event]:
        return [self._end(act) for act in list(self.going)]

    def _end(self, act: Act) -> Event:
        return dataclasses.replace(self.going.pop(act), end=self._now)
