"""Gives a person or an object one number for as long as it is in view.

The kept trackers do not fit: `trackers` and `boxmot` bring OpenCV or PyTorch, and `norfair` holds
NumPy below 2. They also expect boxes to overlap from frame to frame, which a pan at a few samples
a second denies. So the camera's jump is found here along with the assignment.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.optimize import linear_sum_assignment

_MEMORY_SECONDS, _MEMORY_SAMPLES = 1.5, 2  # a track ends when unseen for longer than both
_LEAST_LIKENESS, _LEAST_AFFINITY = 0.4, 0.1
_JUMPS_TRIED, _JUMP_COST = 16, 0.2


@dataclasses.dataclass
class _Track:
    name: str
    number: int
    centre: Float[np.ndarray, "2"]
    velocity: Float[np.ndarray, "2"]  # in the picture, so it includes the camera's
    diagonal: float
    colours: Float[np.ndarray, " bins"]
    seen: float
    misses: int = 0


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._counts: collections.Counter[str] = collections.Counter()
        self._time = 0.0

    def follow(
        self,
        time: float,
        names: Sequence[str],
        boxes: Float[np.ndarray, "things 4"],
        pixels: UInt8[np.ndarray, "height width 3"],
    ) -> list[int]:
        """Each box's number, counted from 1 among those of its name."""
        elapsed, self._time = max(time - self._time, 1e-6), time
        old = [
            track
            for track in self._tracks
            if time - track.seen <= _MEMORY_SECONDS or track.misses <= _MEMORY_SAMPLES
        ]
        new = [_sighting(*own, pixels, time) for own in zip(names, boxes, strict=True)]
        jump, matches = _match(old, new, elapsed) if old and new else (np.zeros(2), {})
        for own, before in matches.items():
            new[own].number = old[before].number
            new[own].velocity = (new[own].centre - old[before].centre) / elapsed
        drift = np.median([new[own].velocity for own in matches] or [np.zeros(2)], axis=0)
        for track in (track for own, track in enumerate(new) if own not in matches):
            self._counts[track.name] += 1
            track.number, track.velocity = self._counts[track.name], drift
        unseen = [track for before, track in enumerate(old) if before not in matches.values()]
        for track in unseen:
            track.velocity = track.velocity + jump / elapsed
            track.centre = track.centre + track.velocity * elapsed
            track.misses += 1
        self._tracks = new + unseen
        return [track.number for track in new]


def _sighting(
    name: str, box: Float[np.ndarray, "4"], pixels: UInt8[np.ndarray, "height width 3"], time: float
) -> _Track:
    # The middle of a box is mostly the thing itself, and not what is behind it.
    grid = np.linspace(box[:2], box[2:], 40)[8:-8].astype(int)
    xs, ys = grid.clip(0, np.array(pixels.shape[1::-1]) - 1).T
    bins = (pixels[np.ix_(ys, xs)] // 64) @ np.array([16, 4, 1])
    colours = np.bincount(bins.ravel(), minlength=64) / bins.size
    diagonal = max(float(np.hypot(*(box[2:] - box[:2]))), 1)
    return _Track(name, 0, (box[:2] + box[2:]) / 2, np.zeros(2), diagonal, colours, time)


def _match(
    old: Sequence[_Track], new: Sequence[_Track], elapsed: float
) -> tuple[Float[np.ndarray, "2"], dict[int, int]]:
    """How far everything is from where it was expected, and the old track of each new one."""
    names, diagonals, colours = (
        [np.array([getattr(track, field) for track in side]) for side in (new, old)]
        for field in ("name", "diagonal", "colours")
    )
    larger = np.maximum.outer(*diagonals)
    likeness = np.minimum(colours[0][:, None], colours[1]).sum(-1) * (names[0][:, None] == names[1])
    likeness *= np.sqrt(np.minimum.outer(*diagonals) / larger)
    likeness[likeness < _LEAST_LIKENESS] = 0
    expected = np.array([track.centre + track.velocity * elapsed for track in old])
    offsets = np.array([track.centre for track in new])[:, None] - expected

    def assign(jump: Float[np.ndarray, "2"]) -> tuple[float, dict[int, int]]:
        affinity = likeness * np.exp(-2 * np.square(offsets - jump).sum(-1) / larger**2)
        affinity[affinity < _LEAST_AFFINITY] = 0
        chosen: tuple[Int[np.ndarray, " pairs"], ...] = linear_sum_assignment(affinity, True)
        matches = {int(a): int(b) for a, b in zip(*chosen, strict=True) if affinity[a, b]}
        return affinity[chosen].sum() - _JUMP_COST * jump.any(), matches

    # If the camera jumped, then some two boxes that look alike say by how much.
    likeliest = np.argsort(-likeness, axis=None, kind="stable")[:_JUMPS_TRIED]
    jump = max([np.zeros(2), *offsets.reshape(-1, 2)[likeliest]], key=lambda one: assign(one)[0])
    return jump, assign(jump)[1]
