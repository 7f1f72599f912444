"""Label Studio's JSON export: boxes, and a relation from each person to each object."""

import base64
import collections
import dataclasses
import re
import urllib.parse
from typing import Any

from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.labelling import verbs
from tfds_hicodet.labelling.photograph import (
    Photograph,
    is_photograph,
    object_name,
    reading,
    size_of,
    split_in,
    verbs_in,
)
from tfds_hicodet.labelling.shapes import (
    NO_BOX,
    Box,
    Shape,
    box_around,
    box_around_ellipse,
    corners,
    joined,
)
from tfds_hicodet.vocabulary import PERSON

_DRAWN = ("rectangle", "ellipse", "polygon")
_USUAL_KEY = "image"
_Key = tuple[str, int]  # an Image tag's name, and a position in its list of pictures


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
    found, left = [], 0
    for number, task in enumerate(tasks, start=1):
        with reading(place := f"{path}, task {number}", "Label Studio"):
            given = task.get("annotations") or task.get("completions")
            given = task.get("predictions") if unchecked else given
            done = [
                one
                for one in given or ()
                if not one.get("was_cancelled") and not one.get("skipped")
            ]
            best = max(reversed(done), key=_rank, default=None)
            own = _photographs(task["data"], best["result"], place) if best else []
            found += own
            left += not own
    way, notes = verbs.one_way(
        (one.place, shape) for one, links in found for link in links for shape in link.carriers
    )
    for photograph, links in found:
        with reading(photograph.place, "Label Studio"):
            photograph.interactions = verbs.interactions(links, way)
    notes += ["the labels are a model's predictions, which nobody has checked."] * unchecked
    if left:
        notes.append(
            f"{left:,} tasks are left out: they were skipped or never submitted, or have several "
            "pictures and no box."
        )
    return [photograph for photograph, _ in found], notes


def _rank(annotation: dict[str, Any]) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""


def _photographs(
    data: dict[str, Any], results: list[Any], place: str
) -> list[tuple[Photograph, list[verbs.Link]]]:
    """Each picture that is drawn on, or the task's only one, with its links."""
    drawn = {_id(result): result for result in results if result["type"].startswith(_DRAWN)}
    paths = _pictures(data, {id_: _picture_key(result) for id_, result in drawn.items()})
    split = data.get("split")
    split = split_in([split]) if isinstance(split, str) else None
    found: dict[str, tuple[Photograph, list[verbs.Link]]] = {
        path: (Photograph(path, place, split=split, upload_name=_upload_name(path)), [])
        for path in dict.fromkeys(paths.values())
    }
    regions, used = _regions(results, drawn), set[Shape]()
    for relation in (result for result in results if result["type"] == "relation"):
        ends = relation["from_id"], relation["to_id"]
        if not all(end in regions and regions[end].name for end in ends):
            raise InputError(
                "a relation must join two rectangles, ellipses or polygons, each with one label. "
                "Draw a box in place of a brush stroke or a keypoint."
            )
        if paths[ends[0]] != paths[ends[1]]:
            raise InputError("a relation joins two photographs. Draw both its boxes on one.")
        found[paths[ends[0]]][1].extend(_links(relation, *(regions[end] for end in ends)))
        used.update(regions[end] for end in ends)
    for id_, result in drawn.items():
        photograph = found[paths[id_]][0]
        photograph.size = size_of(result["original_width"], result["original_height"])
        photograph.unused_boxes += regions[id_] not in used
    return list(found.values())


def _picture_key(result: dict[str, Any]) -> _Key:
    return result.get("to_name", _USUAL_KEY), result.get("item_index") or 0


def _pictures(data: dict[str, Any], drawn_on: dict[Any, _Key]) -> dict[Any, str]:
    """The picture of each region, by its id. A task without regions gives its one picture."""
    keys = {*drawn_on.values()}
    named = {_USUAL_KEY, *(name for name, _ in keys)}
    pictures = {
        (name, index): _path(address)
        for name, value in data.items()
        for index, address in enumerate(value if isinstance(value, list) else [value])
        if isinstance(address, str) and (name in named or is_photograph(_path(address)))
    }
    if not pictures:
        raise InputError(f"its data has no photograph. Give each task one, under {_USUAL_KEY!r}.")
    # A field that repeats a picture's file name is not a second picture.
    repeats = {_upload_name(p) or p.rpartition("/")[2] for p in pictures.values() if "/" in p}
    if len(distinct := {*pictures.values()} - repeats) == 1 and len(keys) <= 1:
        return dict.fromkeys(drawn_on or [None], *distinct)
    for name, _ in keys - pictures.keys():
        raise InputError(
            f"it has several pictures, and the to_name {name!r} of its boxes is the key of none. "
            "Name each Image tag after its key in the task's data."
        )
    return {id_: pictures[key] for id_, key in drawn_on.items()}


def _upload_name(path: str) -> str | None:
    uploaded = re.search(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$", path)
    return uploaded[1] if uploaded else None


def _path(address: str) -> str:
    if stored := re.search(r"[?&]fileuri=([^&]+)", address):  # a cloud storage's
        address = base64.urlsafe_b64decode(urllib.parse.unquote(stored[1])).decode()
    if served := re.search(r"[?&](?:d|filepath)=([^&]+)", address):  # from the server's root
        return "/" + urllib.parse.unquote(served[1], errors="surrogateescape").lstrip("/")
    return urllib.parse.unquote(address.partition("?")[0])


def _id(result: dict[str, Any]) -> Any:
    """The results about one region share it."""
    return result.get("id", id(result))


def _regions(results: list[Any], drawn: dict[Any, Any]) -> dict[Any, Shape]:
    """By id. One that has no label, or several, has no name."""
    names: dict[Any, set[str]] = collections.defaultdict(set)
    carried: dict[Any, dict[str, list[str]]] = collections.defaultdict(dict)
    for result in results:
        for key, value in (result.get("value") or {}).items():
            if key.endswith("labels"):
                names[_id(result)].update(map(object_name, value))
            elif key in ("choices", "text"):  # of a control with perRegion="true"
                own = verbs.in_ticks(value) if key == "choices" else verbs.in_free_text(value)
                if own:
                    way = verbs.field(result.get("from_name", key))
                    carried[_id(result)].setdefault(way, []).extend(own)
    regions = {
        id_: Shape(
            "outline" if "points" in result["value"] else "box",
            min(names[id_]) if len(names[id_]) == 1 else "",
            _box(result["value"], *size_of(result["original_width"], result["original_height"])),
            carried[id_],
        )
        for id_, result in drawn.items()
    }
    # A polygon that is put under another of its label, in the list of regions, is a piece of it.
    pieces = collections.defaultdict(list)
    for id_, own_region in regions.items():
        parent = regions.get(drawn[id_].get("parentID"), own_region)
        is_piece = parent.kind == own_region.kind == "outline" and parent.name == own_region.name
        pieces[parent if is_piece else own_region].append(id_)
    for ids in (ids for ids in pieces.values() if len(ids) > 1):
        regions |= dict.fromkeys(ids, joined([regions[id_] for id_ in ids]))
    return regions


def _links(relation: dict[str, Any], start: Shape, end: Shape) -> list[verbs.Link]:
    own = verbs_in(relation.get("labels") or ())
    arrow = Shape("mark", "", NO_BOX, {verbs.RELATIONS: own} if own else {})
    if start is end:
        raise InputError(f"a relation joins a {start.name!r} to itself or its piece. Remove it.")
    if PERSON not in (start.name, end.name):
        raise InputError(
            f"a relation joins {start.name!r} and {end.name!r}. Label the one who acts {PERSON!r}. "
            "If they are pieces of one thing, draw one box around them."
        )
    if start.name != end.name:  # an arrow's direction matters only between two people
        person, thing = (start, end) if start.name == PERSON else (end, start)
        return [verbs.Link(person, thing, [person, thing, arrow])]
    direction = relation.get("direction")
    ends = [(start, end)] * (direction != "left") + [(end, start)] * (direction in ("left", "bi"))
    return [verbs.Link(a, b, [a, dataclasses.replace(arrow)]) for a, b in ends]


def _box(value: dict[str, Any], width: int, height: int) -> Box:
    """Values are percentages. A rectangle turns about its first corner."""
    across, down, degrees = width / 100, height / 100, value.get("rotation") or 0
    if "points" in value:
        return box_around((x * across, y * down) for x, y in value["points"])
    x, y = value["x"] * across, value["y"] * down
    if "radiusX" in value:
        return box_around_ellipse(x, y, value["radiusX"] * across, value["radiusY"] * down, degrees)
    points = corners(x, y, x + value["width"] * across, y + value["height"] * down)
    return box_around(points, degrees, (x, y))
