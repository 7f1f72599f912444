"""Writes the same labels as each tool exports them."""

import csv
import json
import urllib.parse
from xml.etree import ElementTree

import pytest

WIDTH, HEIGHT = 70, 90


def as_sheet(folder, labels):
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "image",
                "verb",
                "object",
                *(f"{a}_{b}" for a in "ho" for b in ("x1", "y1", "x2", "y2")),
            ]
        )
        for name, rows in labels.items():
            writer.writerows(
                [[name, v, o, *human, *thing] for v, o, human, thing in rows] or [[name]]
            )
    return folder / "labels.csv"


def as_label_studio(folder, labels):
    def region(id_, label, x1, y1, x2, y2):
        value = {"x": x1 / WIDTH * 100, "y": y1 / HEIGHT * 100, "rectanglelabels": [label]}
        value |= {"width": (x2 - x1) / WIDTH * 100, "height": (y2 - y1) / HEIGHT * 100}
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"id": id_, "type": "rectanglelabels", "value": value, **size}

    tasks = []
    for number, (name, rows) in enumerate(labels.items()):
        result = []
        for row, (verb, label, human, thing) in enumerate(reversed(rows)):
            result += [region(f"h{row}", "Person", *human), region(f"o{row}", label, *thing)]
            result += [
                {"type": "relation", "from_id": f"h{row}", "to_id": f"o{row}", "labels": [verb]}
            ]
        uploaded = f"/data/upload/3/0a1b2c3d-{name.replace(' ', '_')}"
        local = f"/data/local-files/?d=work/images/{urllib.parse.quote(name)}"
        tasks.append(
            {"annotations": [{"result": result}], "data": {"image": [uploaded, local][number % 2]}}
        )
    (folder / "project-3.json").write_text(json.dumps(tasks))
    return folder / "project-3.json"


def as_cvat(folder, labels):
    root = ElementTree.Element("annotations")
    for name, rows in reversed(labels.items()):
        image = ElementTree.SubElement(
            root, "image", name=name, width=str(WIDTH), height=str(HEIGHT)
        )
        if not rows:
            ElementTree.SubElement(image, "tag", label="none")
        for group, (verb, label, human, thing) in enumerate(rows, start=1):
            for its_label, box in ("person", human), (label, thing):
                corners = {
                    k: f"{v:.2f}" for k, v in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)
                }
                shape = ElementTree.SubElement(
                    image, "box", corners, label=its_label, group_id=str(group)
                )
            ElementTree.SubElement(shape, "attribute", name="verb").text = verb
    ElementTree.ElementTree(root).write(folder / "annotations.xml", "utf-8")
    return folder / "annotations.xml"


def as_labelme(folder, labels):
    (folder / "json").mkdir(exist_ok=True)
    for name, rows in labels.items():
        shapes = [
            {"label": label, "points": [box[2:], box[:2]], "group_id": group, "flags": flags}
            | {"shape_type": "rectangle"}
            for group, (verb, thing_label, human, thing) in enumerate(rows)
            for label, box, flags in (("person", human, {}), (thing_label, thing, {verb: True}))
        ]
        content = {"shapes": shapes, "imagePath": f"..\\images\\{name}", "imageData": None}
        content |= {"imageWidth": WIDTH, "imageHeight": HEIGHT}
        (folder / "json" / name).with_suffix(".json").write_text(json.dumps(content))
    return folder / "json"


@pytest.fixture(scope="session")
def writers():
    return as_sheet, as_label_studio, as_cvat, as_labelme
