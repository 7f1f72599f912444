"""Label Studio's JSON export: boxes, and a relation from each person to each object."""

import base64
import re
import urllib.parse
from typing import Any

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.labelling.photograph import (
    SPLIT_NAMES,
    Box,
    Interaction,
    Photograph,
    box_around,
    corners,
    object_name,
    reading,
    size_of,
    verbs_in,
)
from tfds_hicodet.names import normalise
from tfds_hicodet.vocabulary import PERSON

_LABELS = ("rectanglelabels", "polygonlabels", "labels")
_VERBS = ("choices", "text")  # of a region, with perRegion="true"


def is_export(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and ("data" in first or "annotation_id" in first)


def read(tasks: list[Any], path: PathLike) -> tuple[list[Photograph], list[str]]:
    """The labelled photographs, and notes for the audit."""
    if "data" not in tasks[0]:
        raise InputError(f"{path} is JSON-MIN, which has no relations. Export it as JSON.")
    # Tasks that have not been through Label Studio, as `rbpasta predict` writes them.
    unchecked = not any(
        isinstance(t, dict) and t.keys() & {"annotations", "completions"} for t in tasks
    )
    found = []
    for number, task in enumerate(tasks, start=1):
        with reading(place := f"{path}, task {number}", "Label Studio"):
            given = task.get("annotations") or task.get("completions")
            given = task.get("predictions") if unchecked else given
            done = [
                one
                for one in given or ()
                if not one.get("was_cancelled") and not one.get("skipped")
            ]
            if done:
                photograph = _photograph(task["data"], place)
                _add_results(photograph, max(reversed(done), key=_rank)["result"])
                found.append(photograph)
    notes = ["the labels are a model's predictions, which nobody has checked."] * unchecked
    if left := len(tasks) - len(found):
        notes.append(f"{left:,} tasks were skipped or never submitted, and are left out.")
    return found, notes


def _rank(annotation: dict[str, Any]) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""


def _photograph(data: dict[str, Any], place: str) -> Photograph:
    texts = [value for value in data.values() if isinstance(value, str)]
    pictures = [t for t in texts if re.search(r"(?i)\.(jpe?g|png|webp|bmp|gif|tiff?|avif)\b", t)]
    if not isinstance(url := data.get("image", next(iter(pictures or texts), None)), str):
        raise InputError("its data has no photograph. Give each task one, under 'image'.")
    if stored := re.search(r"[?&]fileuri=([^&]+)", url):  # a cloud storage's address
        url = base64.urlsafe_b64decode(urllib.parse.unquote(stored[1])).decode()
    served = re.search(r"[?&](?:d|filepath)=([^&]+)", url)
    path = urllib.parse.unquote(served[1] if served else url.partition("?")[0])
    uploaded = re.search(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$", path)
    split = SPLIT_NAMES.get(normalise(str(data.get("split"))))
    return Photograph(path, place, split=split, upload_name=uploaded[1] if uploaded else None)


def _add_results(photograph: Photograph, results: list[Any]) -> None:
    boxes: dict[str, Box] = {}
    labels: dict[str, list[str]] = {}
    verbs: dict[str, list[str]] = {}
    for number, result in enumerate(results):  # those about one region share its id
        id_, value = result.get("id", number), result.get("value") or {}
        if result["type"].startswith(("rectangle", "polygon")):
            photograph.size = size_of(result["original_width"], result["original_height"])
            boxes[id_] = _box(value, *photograph.size)
        for key in value.keys() & _LABELS:
            labels[id_] = labels.get(id_, []) + value[key]
        for key in value.keys() & _VERBS:
            verbs[id_] = verbs.get(id_, []) + verbs_in(value[key])
    used: set[str] = set()
    for relation in (result for result in results if result["type"] == "relation"):
        ends = relation["from_id"], relation["to_id"]
        if not all(end in boxes and len({*labels.get(end, ())}) == 1 for end in ends):
            raise InputError("a relation must join two boxes, each with one label. Correct it.")
        used.update(ends)
        names = {end: object_name(labels[end][0]) for end in ends}
        # An arrow's direction matters only between two people.
        ways = [way for way in (ends, ends[::-1]) if names[way[0]] == PERSON]
        if not ways:
            raise InputError(
                f"a relation joins {names[ends[0]]!r} and {names[ends[1]]!r}. Label the one who "
                f"acts {PERSON!r}."
            )
        if len(ways) == 2 and relation.get("direction") != "bi":
            ways = [ways[relation.get("direction") == "left"]]
        for human, thing in ways:
            own = [verbs.get(end) for end in (thing, human)][names[thing] == PERSON :]
            for verb in verbs_in(relation.get("labels") or ()) or next(filter(None, own), [""]):
                name = names[thing] if verb else labels[thing][0]
                photograph.interactions.append(Interaction(verb, name, boxes[human], boxes[thing]))
    photograph.unused_boxes = len(boxes) - len(used)


def _box(value: dict[str, Any], width: int, height: int) -> Box:
    """Values are percentages, and a rectangle turns about its first corner."""
    if "points" in value:
        return box_around((x * width / 100, y * height / 100) for x, y in value["points"])
    x, y = value["x"] * width / 100, value["y"] * height / 100
    points = corners(x, y, x + value["width"] * width / 100, y + value["height"] * height / 100)
    return box_around(points, value.get("rotation") or 0, (x, y))
