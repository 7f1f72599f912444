"""Which objects a detector's numbers stand for."""

from collections.abc import Mapping, Sequence

from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import PERSON

NUMBERINGS = {
    "coco": "COCO's ids, 1 to 90 with gaps",
    "1-80": "COCO's objects without the gaps",
    "0-79": "the same from 0, as in YOLO",
    "dataset-0": "the dataset's objects from 0",
    "dataset-1": "the same from 1",
}
_REMEDY = (
    "Write each object's name as category_id, or give --numbering: "
    + ", ".join(f"{name} ({meaning})" for name, meaning in NUMBERINGS.items())
    + "."
)
_MANY_IDS = 20  # of this many COCO ids, one is nearly always above 80

# For each labelled box that detections overlap: its object, and their numbers.
Overlaps = Sequence[tuple[str, set[int]]]


def names_of(numbering: str, objects: Sequence[str]) -> dict[int, str]:
    if numbering not in NUMBERINGS:
        raise InputError(f"there is no numbering {numbering!r}. {_REMEDY}")
    if numbering == "coco":
        return hico.coco_objects()
    order = objects if numbering.startswith("dataset") else hico.coco_objects().values()
    return dict(enumerate(order, start=numbering in ("1-80", "dataset-1")))


def choose(
    counts: Mapping[int, int], objects: Sequence[str], overlaps: Overlaps, usual: str = "coco"
) -> str:
    """The numbering that the labelled boxes show, or else `usual` if nothing speaks against it.

    `counts` has the rows of each number. An error lacks the file's name: add it.
    """
    every = {name: names_of(name, objects) for name in (usual, *NUMBERINGS)}
    fitting = {name: names for name, names in every.items() if counts.keys() <= names.keys()}
    agreed = {
        name: {box for box, (thing, ids) in enumerate(overlaps) if thing in map(names.get, ids)}
        for name, names in fitting.items()
    }
    best: set[int] = max(agreed.values(), key=len, default=set())
    # A detector is sometimes wrong, so a numbering falls only to a clear majority.
    left = [name for name, own in agreed.items() if len(best - own) <= 2 * len(own - best)]
    if not left or not (best or usual in left):
        number = next(number for number in counts if number not in every[usual])
        raise InputError(f"unknown category_id {number} for {NUMBERINGS[usual]}. {_REMEDY}")
    chosen = left[0]
    readings = {
        name: {n: every[name][n] if every[name][n] in objects else None for n in counts}
        for name in left
    }
    for rival in left[1:]:
        differing = [n for n in counts if readings[rival][n] != readings[chosen][n]]
        if differing and (chosen != usual or _is_likely(rival, chosen, readings, counts, objects)):
            number = differing[0]
            raise InputError(
                f"category_id {number} is {every[chosen][number]!r} by the numbering {chosen}, but "
                f"{every[rival][number]!r} by {rival}, which fits as well. {_REMEDY}"
            )
    nameable = {*every[chosen].values()}
    for is_person in True, False:  # people alone would outvote the objects
        met = [
            box in agreed[chosen]
            for box, (thing, _) in enumerate(overlaps)
            if thing in nameable and (thing == PERSON) == is_person
        ]
        if len(met) >= 10 and sum(met) < len(met) / 5:
            raise InputError(
                f"by the numbering {chosen}, which fits best, category_id names another object "
                f"than the label on {met.count(False)} of {len(met)} labelled boxes. {_REMEDY}"
            )
    return chosen


def _is_likely(
    rival: str,
    usual: str,
    readings: Mapping[str, Mapping[int, str | None]],
    counts: Mapping[int, int],
    objects: Sequence[str],
) -> bool:
    """Whether the numbers alone speak for `rival`. That they merely fit it is not enough."""
    people = {
        name: sum(counts[number] for number, thing in reading.items() if thing == PERSON)
        for name, reading in readings.items()
    }
    if people[rival] > 4 * people[usual] or (usual == "coco" and len(counts) >= _MANY_IDS):
        return True
    if not people[rival] or None in readings[rival].values():
        return False
    # The rival names only the dataset's objects. Is that more than chance?
    share = len({*objects} & {*hico.coco_objects().values()}) / len(hico.coco_objects())
    by_chance = not rival.startswith("dataset") and share ** (len(counts) - 1) > 0.1
    return None in readings[usual].values() and not by_chance
