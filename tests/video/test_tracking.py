import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rbpasta_jax.video.tracking import Tracker

RED, BLUE = (224, 32, 32), (32, 32, 224)


def follow(tracker, time, *people):
    """Each person is a left edge and a colour."""
    pixels = np.zeros((60, 2000, 3), np.uint8)
    for left, colour in people:
        pixels[:, left : left + 20] = colour
    boxes = np.array([(left, 0, left + 20, 60) for left, _ in people], float)
    return tracker.follow(time, ["person"] * len(people), boxes, pixels)


@given(st.lists(st.tuples(st.integers(0, 1500), st.permutations(range(3))), max_size=8))
def test_lookalikes_keep_their_numbers_however_the_camera_jumps(samples):
    tracker, places = Tracker(), (0, 120, 400)
    for time, (shift, order) in enumerate([(0, range(3)), *samples]):
        numbers = follow(tracker, time, *((shift + places[i], RED) for i in order))
        assert numbers == [i + 1 for i in order]


def test_lookalikes_who_cross_keep_their_numbers():
    tracker = Tracker()
    for step in range(12):
        assert follow(tracker, step / 4, (100 + 30 * step, RED), (430 - 30 * step, RED)) == [1, 2]


def test_a_track_outlasts_a_short_absence_but_not_a_long_one_or_a_stranger():
    tracker = Tracker()
    seen = [[(100, RED)], [], [(110, RED)], [(115, BLUE)], *[[]] * 8, [(110, RED)]]
    numbers = [follow(tracker, step / 4, *people) for step, people in enumerate(seen)]
    assert [own for own in numbers if own] == [[1], [1], [2], [3]]
