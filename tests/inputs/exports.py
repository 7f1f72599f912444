"""Pieces of each tool's export, and what is read from them."""

import json
import zlib

from PIL import Image

from tfds_hicodet.labelling.export import Export


def picture(path, like=None):
    """200x100, with bytes of its own unless it is `like` another."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shade = zlib.crc32(str(like or path).encode(errors="replace")).to_bytes(4)[:3]
    Image.new("RGB", (200, 100), tuple(shade)).save(path, "PNG")
    return path


def pictures(folder, *names):
    for name in names:
        picture(folder / name)
    return folder


def box(label, x, /, more="", group=1, **attributes):
    corners = f'xtl="{x}" ytl="10" xbr="{x + 8}" ybr="14"'
    return element("box", label, f"{corners} {more}", group, **attributes)


def polygon(label, x, group=1, **attributes):
    return element("polygon", label, f'points="{x},10;{x + 8},10;{x},14"', group, **attributes)


def element(tag, label, more="", group=1, **attributes):
    inner = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in attributes.items())
    grouped = f'group_id="{group}"' if group else ""
    return f'<{tag} label="{label}" {grouped} {more}>{inner}</{tag}>'


def frame(name, *shapes, more=""):
    return f'<image name="{name}" {more}>{"".join(shapes)}</image>'


def cvat(folder, *frames):
    (folder / "annotations.xml").write_text(f"<annotations>{''.join(frames)}</annotations>")
    return folder


def shape(label, x, kind="rectangle", group=1, **more):
    points = [[x, 10], [x + 8, 14], [x, 14]][: 3 if kind == "polygon" else 2]
    return {"label": label, "points": points, "shape_type": kind, "group_id": group} | more


def labelme(path, *shapes, image=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"shapes": shapes, "imagePath": image or f"{path.stem}.jpg"}))
    return path.parent


def region(id_, label, x=10, *, value=None, **more):
    """`x` and `value` are percentages of 200x100."""
    value = value or {"x": x, "y": 10, "width": 20, "height": 40}
    size = {"original_width": 200, "original_height": 100}
    kind = "polygon" if "points" in value else "ellipse" if "radiusX" in value else "rectangle"
    value = value | {f"{kind}labels": [label]}
    return {"id": id_, "type": f"{kind}labels", "value": value} | size | more


def relation(*labels, start="a", end="b", direction="right"):
    ends = {"from_id": start, "to_id": end}
    return {"type": "relation", "direction": direction, "labels": labels} | ends


def choice(id_, control, *values):
    return {"id": id_, "type": "choices", "from_name": control, "value": {"choices": values}}


def task(*result, **data):
    return {"data": data or {"image": "a.jpg"}, "annotations": [{"result": list(result)}]}


def label_studio(folder, *tasks):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "project.json").write_text(json.dumps(tasks))
    return folder / "project.json"


def interactions(path):
    return {name: sorted(one.interactions) for name, one in Export.find(path).photographs.items()}


def pairs(path):
    """Those of a.jpg, as "left of the person, verb, object, left-right of the object"."""
    return "|".join(
        f"{human[0]:g} {verb} {name} {thing[0]:g}-{thing[2]:g}"
        for verb, name, human, thing in interactions(path)["a.jpg"]
    )


def notes(path):
    return "\n".join(Export.find(path).notes)
