"""CVAT's "CVAT for images 1.1", as annotations.xml or as the ZIP file that holds it."""

import pathlib
import zipfile
from xml.etree import ElementTree

from tfds_hicodet import archives, files
from tfds_hicodet.errors import InputError
from tfds_hicodet.labelling import groups
from tfds_hicodet.labelling.photograph import (
    SPLIT_NAMES,
    Box,
    Photograph,
    Shape,
    box_around,
    corners,
    object_name,
    reading,
    size_of,
)
from tfds_hicodet.names import normalise

FILE = "annotations.xml"
_BOXES, _VERBS = ("box", "polygon", "ellipse", "mask"), ("tag", "polyline")


def is_bare_zip(path: pathlib.Path) -> bool:
    """Whether it was exported without its photographs."""
    if not zipfile.is_zipfile(path):
        return False
    with archives.opened_zip(path) as archive:
        return archive.namelist() == [FILE]


def read(path: pathlib.Path) -> list[Photograph]:
    if zipfile.is_zipfile(path):
        with archives.opened_zip(path) as archive:
            if FILE not in archive.namelist() or archive.getinfo(FILE).file_size > files.MAX_BYTES:
                raise InputError(f"{path} holds no {FILE} of up to 1 GB. Give its unpacked folder.")
            data = archive.read(FILE)
    else:
        data = files.read_bytes(path)
    try:
        root = ElementTree.fromstring(data)  # expat fetches nothing, and limits entities' growth
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Export it again.") from None
    if root.find("image") is None:
        raise InputError(f"{path} lists no images. In CVAT, export as 'CVAT for images 1.1'.")
    found = []
    for image in root.iterfind("image"):
        with reading(place := f"{path}, image {image.get('name')!r}", "CVAT"):
            subset = image.get("subset", "")  # a project's photographs are in a folder for each
            name = f"{subset}/{image.attrib['name']}".removeprefix("/")
            size = size_of(image.get("width"), image.get("height"))
            photograph = Photograph(name, place, size, SPLIT_NAMES.get(normalise(subset)))
            found.append((photograph, [_shape(e) for e in image if e.tag in _BOXES + _VERBS]))
    return groups.add_interactions(found)


def _shape(element: ElementTree.Element) -> Shape:
    object_name(label := element.attrib["label"])
    attributes = {one.attrib["name"]: one.text or "" for one in element.iterfind("attribute")}
    box = _box(element) if element.tag in _BOXES else None
    group = int(element.get("group_id") or 0) or None
    return Shape(label, box, groups.verbs_of(attributes), group)


def _box(element: ElementTree.Element) -> Box:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    if element.tag == "polygon":
        points = element.attrib["points"].split(";")
        return box_around([float(value) for value in point.split(",")] for point in points)
    if element.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return box_around([(x, y), (x + width, y + height)])
    if element.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        x1, y1, x2, y2 = x - across, y - down, x + across, y + down
    else:
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
    centre = (x1 + x2) / 2, (y1 + y2) / 2
    return box_around(corners(x1, y1, x2, y2), float(element.get("rotation") or 0), centre)
