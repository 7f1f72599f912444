"""From each sample's interactions to steady events. Holds only a second or two at a time."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rbpasta_jax.inference.interactions import Box, Prediction
from rbpasta_jax.video.tracking import Tracker
from tfds_hicodet.boxes import iou
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON

STEADY_SECONDS = 0.6  # a shorter event is dropped, and a shorter gap is bridged
_SAME_THING_IOU = 0.7


class Act(NamedTuple):
    track: int  # the person's
    verb: str
    object: str


class Sighting(NamedTuple):
    time: float
    score: float
    object_track: int
    boxes: Float[np.ndarray, "2 4"]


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


@dataclasses.dataclass
class Event:
    act: Act
    start: float
    end: float
    score: float  # the mean over its time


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

    found = prediction.interactions
    places = [(place(PERSON, one.human_box), place(one.object, one.object_box)) for one in found]
    numbers = tracker.follow(start, names, np.array(boxes, float), prediction.photograph.pixels)
    acts: dict[Act, Sighting] = {}
    for one, (person, thing) in zip(found, places, strict=True):
        if one.verb != NO_INTERACTION:
            sighting = Sighting(
                start, one.score, numbers[thing], np.array([one.human_box, one.object_box])
            )
            acts.setdefault(Act(numbers[person], one.verb, one.object), sighting)  # the best
    return Sample(start, end, acts)


def smoothed(samples: Iterable[Sample], threshold: float) -> Iterator[Moment]:
    """A running median by time. A mean would blur an event's edges, and dip at each miss."""
    before: collections.deque[Sample] = collections.deque()
    ahead: collections.deque[Sample] = collections.deque()
    for sample in itertools.chain(samples, [None]):
        ahead += [sample] if sample else []
        while ahead and (not sample or sample.start >= ahead[0].end + STEADY_SECONDS):
            while before and before[0].end <= ahead[0].start - STEADY_SECONDS:
                before.popleft()
            yield _median(ahead[0], [*before, *ahead], threshold)
            before.append(ahead.popleft())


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


def events_of(moments: Iterable[Moment]) -> Iterator[Event]:
    """Each as soon as it has ended."""
    going: dict[Act, Event] = {}
    for moment in moments:
        yield from (going.pop(act) for act in list(going) if act not in moment.scores)
        for act, score in moment.scores.items():
            event = going.setdefault(act, Event(act, moment.start, moment.end, score))
            share = (moment.end - moment.start) / (moment.end - event.start)
            event.end, event.score = moment.end, event.score + share * (score - event.score)
    yield from going.values()
