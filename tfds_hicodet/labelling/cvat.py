"""CVAT's "CVAT for images 1.1", as annotations.xml or as the ZIP file that holds it."""

import collections
import pathlib
import zipfile
from collections.abc import Sequence
from xml.etree import ElementTree

from tfds_hicodet import archives, files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import groups, verbs
from tfds_hicodet.labelling.photograph import (
    NONE,
    Photograph,
    object_name,
    reading,
    size_of,
    split_in,
    verbs_in,
)
from tfds_hicodet.labelling.shapes import (
    NO_BOX,
    Box,
    Kind,
    Shape,
    box_around,
    box_around_ellipse,
    corners,
)
from tfds_hicodet.names import normalise

FILE = "annotations.xml"
_KINDS: dict[str, Kind] = {
    "box": "box",
    "ellipse": "box",
    "polygon": "outline",
    "mask": "outline",
    "tag": "mark",
    "polyline": "mark",
}


def is_bare_zip(path: pathlib.Path) -> bool:
    """Whether it was exported without its photographs."""
    if not zipfile.is_zipfile(path):
        return False
    with archives.opened_zip(path) as archive:
        return archive.namelist() == [FILE]


def read(path: pathlib.Path) -> tuple[list[Photograph], list[str]]:
    """The labelled photographs, and notes for the audit."""
    root = _parse(path)
    if not (images := root.findall("image")):
        raise InputError(f"{path} lists no images. In CVAT, export as 'CVAT for images 1.1'.")
    found = []
    for image in filter(_is_labelled, images):
        with reading(place := f"{path}, image {image.get('name')!r}", "CVAT"):
            name, subset = image.attrib["name"], image.get("subset", "")  # a project has subsets
            size = size_of(image.get("width"), image.get("height"))
            photograph = Photograph(name, place, size, split_in([subset]), subset=subset)
            found.append((photograph, [_shape(one) for one in image if "label" in one.attrib]))
    photographs, notes = [photograph for photograph, _ in found], groups.add_interactions(found)
    if left := len(images) - len(found):
        notes.append(
            f"{left:,} frames have no box that a person drew or grouped, and are left out as not "
            f"yet labelled. Give the tag {NONE!r} to those that show no interaction."
        )
    return photographs, notes + _notes_on_defaults(root, photographs)


def _parse(path: pathlib.Path) -> ElementTree.Element:
    if zipfile.is_zipfile(path):
        with archives.opened_zip(path) as archive:
            if FILE not in archive.namelist() or archive.getinfo(FILE).file_size > files.MAX_BYTES:
                raise InputError(f"{path} holds no {FILE} of up to 1 GB. Give its unpacked folder.")
            data = archive.read(FILE)
    else:
        data = files.read_bytes(path)
    try:
        return ElementTree.fromstring(data)  # expat fetches nothing, and limits entities' growth
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from None


def _is_labelled(image: ElementTree.Element) -> bool:
    """CVAT lists every frame of a task, and a detector may have drawn on one that nobody saw."""
    return any(
        normalise(one.get("label", "")) == NONE
        if one.tag == "tag"
        else one.get("source") != "auto" or one.get("group_id", "0") != "0"
        for one in image
    )


def _notes_on_defaults(root: ElementTree.Element, photographs: Sequence[Photograph]) -> list[str]:
    """No file tells a default that was chosen from one that was never touched."""
    defaults = {
        verb
        for one in root.iterfind("meta//attribute")
        for own in verbs.in_attributes(
            {one.findtext("name", ""): one.findtext("default_value")}
        ).values()
        for verb in own
    }
    counts = collections.Counter(found.verb for one in photographs for found in one.interactions)
    return [
        f"{counts[verb]:,} interactions have the verb {verb!r}, which CVAT also writes by default "
        f"on every box that nobody has touched. Check them, and make {NONE!r} the default."
        for verb in sorted(defaults & counts.keys())
    ]


def _shape(element: ElementTree.Element) -> Shape:
    kind, label = _KINDS.get(element.tag, "other"), element.attrib["label"]
    attributes = {one.attrib["name"]: one.text for one in element.iterfind("attribute")}
    carried = verbs.in_attributes(attributes)
    if kind == "mark" and (own := verbs_in(label)):
        carried[verbs.MARKS] = own
    box = _box(element) if kind in ("box", "outline") else NO_BOX
    return Shape(kind, object_name(label), box, carried, int(element.get("group_id") or 0) or None)


def _box(element: ElementTree.Element) -> Box:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    if element.tag == "polygon":
        points = element.attrib["points"].split(";")
        return box_around([float(value) for value in point.split(",")] for point in points)
    if element.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return box_around([(x, y), (x + width, y + height)])
    degrees = float(element.get("rotation") or 0)
    if element.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return box_around_ellipse(x, y, across, down, degrees)
    x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    return box_around(corners(x1, y1, x2, y2), degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
