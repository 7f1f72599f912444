"""Draws the synthetic demo dataset: stick figures, where the touching part decides the verb."""

from __future__ import annotations

import dataclasses
import json
import pathlib
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw

from tfds_hicodet import locks
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike

if TYPE_CHECKING:
    from jaxtyping import Float

VERSION = 2
SIZE = (160, 120)
OBJECT_COLOURS = {
    "sports_ball": (235, 120, 20),
    "suitcase": (40, 70, 200),
    "backpack": (20, 150, 60),
    "teddy_bear": (130, 75, 30),
    "bowl": (205, 30, 150),
}
OBJECTS = ("person", *OBJECT_COLOURS)
GROUP_OF_VERB = {"hold": "hand", "kick": "foot", "sit_on": "hip", "hug": "arm", "wear": "head"}
VERBS = tuple(GROUP_OF_VERB)
CLASSES = tuple(
    (verb, thing)
    for thing, verbs in {
        "sports_ball": ("hold", "kick", "sit_on", "hug"),
        "suitcase": ("hold", "kick", "sit_on", "hug"),
        "backpack": ("hold", "kick", "sit_on", "hug", "wear"),
        "teddy_bear": ("hold", "kick", "hug", "wear"),
        "bowl": ("hold", "kick", "wear"),
    }.items()
    for verb in verbs
)
RARE_TRAINING_PAIRS = {
    ("hug", "sports_ball"): 1,
    ("kick", "backpack"): 2,
    ("wear", "teddy_bear"): 3,
    ("sit_on", "backpack"): 3,
    ("hold", "bowl"): 4,
    ("kick", "bowl"): 5,
}

_MARKER = "synthetic.json"
_IDLE_SHARE = 0.15
_SUPERSAMPLING = 2
# COCO's keypoints, each pair as (left, right).
_NOSE, _SHOULDERS, _ELBOWS, _WRISTS = 0, [5, 6], [7, 8], [9, 10]
_HIPS, _KNEES, _ANKLES = [11, 12], [13, 14], [15, 16]
_SIDES = ("left", "right")


@dataclasses.dataclass(frozen=True)
class _Thing:
    name: str
    centre: Float[np.ndarray, " 2"]
    radius: float

    @property
    def box(self) -> Float[np.ndarray, " 4"]:
        return np.concatenate([self.centre - self.radius, self.centre + self.radius])


@dataclasses.dataclass(frozen=True)
class _Figure:
    joints: Float[np.ndarray, "17 2"]
    torso: float  # its length
    verb: str | None
    parts: tuple[str, ...]  # those that touch `thing`
    thing: _Thing | None

    @property
    def box(self) -> Float[np.ndarray, " 4"]:
        margin = 0.3 * self.torso
        return np.concatenate([self.joints.min(axis=0) - margin, self.joints.max(axis=0) + margin])

    def touches(self, thing: _Thing) -> dict[str, bool]:
        """Which parts are so near `thing` that they would seem to act on it."""
        points = {"head": self.joints[_NOSE], "hip": self.joints[_HIPS].mean(axis=0)}
        for index, side in enumerate(_SIDES):
            for part, joints in ("hand", _WRISTS), ("foot", _ANKLES), ("arm", _SHOULDERS):
                points[f"{side}_{part}"] = self.joints[joints[index]]
        distances = np.linalg.norm(np.array([*points.values()]) - thing.centre, axis=1)
        return dict(zip(points, distances < thing.radius + 0.35 * self.torso, strict=True))


def write_demo(
    folder: PathLike, *, train_images: int = 240, test_images: int = 80, seed: int = 0
) -> pathlib.Path:
    """Writes the dataset to `folder`, unless the same one is there already, and returns it."""
    if min(train_images, test_images) < 1:
        raise InputError("the demo needs at least one training and one test image.")
    folder = pathlib.Path(folder).resolve()
    counts = {"train": train_images, "test": test_images}
    marker = json.dumps({"synthetic": True, "version": VERSION, "seed": seed, "images": counts})

    def is_there() -> bool:
        return (folder / _MARKER).exists() and (folder / _MARKER).read_text() == marker

    if is_there():  # without the lock, which a read-only folder would refuse
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with locks.hold(folder.with_name(f".{folder.name}.lock"), wait=True):
        if is_there():
            return folder
        if not (folder / _MARKER).exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Give the demo data an empty folder.")
        # Written in place, since gcsfuse renames no folder. Only the last write makes it whole.
        (folder / _MARKER).write_text('{"synthetic": true}')
        for path in folder.glob("images/*/synthetic_*.png"):
            path.unlink()
        for index, (split, count) in enumerate(counts.items()):
            _write_split(folder, split, count, np.random.default_rng([seed, index]))
        (folder / _MARKER).write_text(marker)
    return folder


def _write_split(folder: pathlib.Path, split: str, count: int, rng: np.random.Generator) -> None:
    (folder / "images" / split).mkdir(parents=True, exist_ok=True)
    names = [f"synthetic_{split}_{number:05}.png" for number in range(count)]
    annotations, detections, poses = [], [], []
    for number, actions in enumerate(_cast(split, count, rng)):
        figures, things = _scene(actions, rng)
        _draw(figures, things, rng).save(
            folder / "images" / split / names[number], compress_level=1
        )
        annotations.append(_annotation(figures))
        image = {"image_id": number, "file_name": names[number]}  # the splits share numbers
        detections += [{**image, **entry} for entry in _detect(figures, things, rng)]
        poses += [{**image, **_estimate_pose(figure, rng)} for figure in figures]
    instances = {
        "verbs": VERBS,
        "objects": OBJECTS,
        "correspondence": [
            [index, OBJECTS.index(thing), VERBS.index(verb)]
            for index, (verb, thing) in enumerate(CLASSES)
        ],
        "part_states": {group: [verb] for verb, group in GROUP_OF_VERB.items()},
        "filenames": names,
        "size": [SIZE] * count,
        "annotation": annotations,
    }
    for kind, content in ("instances", instances), ("detections", detections), ("keypoints", poses):
        (folder / f"{kind}_{split}.json").write_text(json.dumps(content))


def _cast(split: str, count: int, rng: np.random.Generator) -> list[list[tuple[str, str] | None]]:
    """For each image, what each of its figures does. Test pairs are spread over all classes."""
    ends = np.cumsum(rng.integers(1, 4, count))
    quotas = RARE_TRAINING_PAIRS if split == "train" else {}
    busy = int(np.ceil(ends[-1] * (1 - _IDLE_SHARE)))
    rare = [name for name, pairs in quotas.items() for _ in range(pairs)][: busy // 4]
    common = [name for name in CLASSES if name not in quotas] * busy
    actions = [*(rare + common)[:busy], *[None] * (ends[-1] - busy)]
    return [[actions[i] for i in part] for part in np.split(rng.permutation(ends[-1]), ends[:-1])]


def _scene(
    actions: list[tuple[str, str] | None], rng: np.random.Generator
) -> tuple[list[_Figure], list[_Thing]]:
    """Places the figures and their objects, and further objects that are near but not touched."""
    figures: list[_Figure] = []
    while len(figures) < len(actions):
        figure = _figure(actions[len(figures)], (len(figures) + 0.5) / len(actions), rng)
        if not _is_clear(figure):
            continue
        crossed = [(figure, other.thing) for other in figures] + [
            (f, figure.thing) for f in figures
        ]
        if not any(thing and any(one.touches(thing).values()) for one, thing in crossed):
            figures.append(figure)
        elif rng.random() < 0.1:  # the earlier figures may have left no room
            figures.clear()
    things = [figure.thing for figure in figures if figure.thing]
    for figure in figures:
        for _ in range(4):
            centre = rng.uniform(figure.box[:2] - 4, figure.box[2:] + 4)
            thing = _Thing(OBJECTS[rng.integers(1, len(OBJECTS))], centre, rng.uniform(6, 9))
            if (
                _in_frame(thing.box)
                and not any(any(other.touches(thing).values()) for other in figures)
                and all(np.abs(other.centre - centre).max() > 16 for other in things)
            ):
                things.append(thing)
                break
    return figures, things


def _figure(action: tuple[str, str] | None, across: float, rng: np.random.Generator) -> _Figure:
    verb, name = action or (None, "")
    torso, radius, side = rng.uniform(19, 25), rng.uniform(6, 9), rng.integers(2)

    def limb(degrees: Any, length: float) -> Float[np.ndarray, "2 2"]:
        """For both sides, a step that turns outwards from straight down."""
        angle = np.radians(degrees)
        return length * np.stack([np.sin(angle) * (1, -1), np.cos(angle)], axis=1)

    joints = np.zeros((17, 2))  # in torso lengths, around the pelvis, with y downwards
    joints[:5] = [(0, -1.4), (0.1, -1.48), (-0.1, -1.48), (0.2, -1.42), (-0.2, -1.42)]
    joints[_SHOULDERS], joints[_HIPS] = [(0.3, -1), (-0.3, -1)], [(0.17, 0), (-0.17, 0)]
    arms, legs = rng.uniform(10, 170, 2), rng.triangular(0, 10, 120, 2)
    forearms, shins = arms + rng.uniform(-50, 70, 2), legs - rng.uniform(0, 60, 2)
    if verb == "hug":
        arms, forearms = rng.uniform(15, 45, 2), rng.uniform(-120, -85, 2)
    joints[_ELBOWS] = joints[_SHOULDERS] + limb(arms, 0.55)
    joints[_WRISTS] = joints[_ELBOWS] + limb(forearms, 0.55)
    joints[_KNEES] = joints[_HIPS] + limb(legs, 0.65)
    joints[_ANKLES] = joints[_KNEES] + limb(shins, 0.65)

    reach = radius / torso
    anchor, parts = {
        "hold": (joints[_WRISTS[side]], (f"{_SIDES[side]}_hand",)),
        "kick": (joints[_ANKLES[side]], (f"{_SIDES[side]}_foot",)),
        "sit_on": (np.array([0, 0.8 * reach]), ("hip",)),
        "hug": (np.array([0, -0.75]), ("left_arm", "right_arm")),
        "wear": (np.array([0, -1.5 - 0.6 * reach]), ("head",)),
        None: (np.zeros(2), ()),
    }[verb]
    lean = rng.normal(0, 0.45)
    turn = torso * np.array([[np.cos(lean), np.sin(lean)], [-np.sin(lean), np.cos(lean)]])
    pelvis = np.array([across, 0.52]) * SIZE + rng.uniform(-14, 14, 2)
    thing = _Thing(name, anchor @ turn + pelvis + rng.normal(0, 1, 2), radius) if verb else None
    return _Figure(joints @ turn + pelvis, torso, verb, parts, thing)


def _is_clear(figure: _Figure) -> bool:
    """Whether the figure is in the picture, and no part touches its object by accident."""
    if not (figure.thing and _in_frame(figure.box)):
        return _in_frame(figure.box)
    touching = {part for part, near in figure.touches(figure.thing).items() if near}
    return _in_frame(figure.thing.box) and (figure.verb == "hug" or touching <= {*figure.parts})


def _in_frame(box: Float[np.ndarray, " 4"]) -> bool:
    return bool((box[:2] >= 0).all() and (box[2:] <= SIZE).all())


def _draw(figures: list[_Figure], things: list[_Thing], rng: np.random.Generator) -> Image.Image:
    scale = _SUPERSAMPLING
    backdrop = Image.fromarray(rng.integers(185, 250, (3, 4, 3), np.uint8))
    image = backdrop.resize((SIZE[0] * scale, SIZE[1] * scale), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)

    def disc(centre: Float[np.ndarray, " 2"], radius: float, colour: tuple[int, ...]) -> None:
        pen.circle((centre * scale).tolist(), radius * scale, colour)

    def line(points: Float[np.ndarray, "n 2"], width: float, colour: tuple[int, ...]) -> None:
        pen.line((points * scale).ravel().tolist(), colour, round(width * scale), joint="curve")

    clothes = [tuple(rng.integers(10, 110, 3).tolist()) for _ in figures]
    skin = (225, 165, 125)
    for figure, colour in zip(figures, clothes, strict=True):
        pen.polygon((figure.joints[[5, 6, 12, 11]] * scale).ravel().tolist(), colour)
        for leg in zip(_HIPS, _KNEES, _ANKLES, strict=True):
            line(figure.joints[list(leg)], 0.17 * figure.torso, colour)
        disc(figure.joints[_NOSE], 0.3 * figure.torso, skin)
        for eye in figure.joints[1:3]:
            disc(eye, 0.7, (0, 0, 0))
    for thing in things:
        _draw_thing(pen, thing, scale)
    for figure, colour in zip(figures, clothes, strict=True):  # limbs lie in front of objects
        for arm in zip(_SHOULDERS, _ELBOWS, _WRISTS, strict=True):
            line(figure.joints[list(arm)], 0.13 * figure.torso, colour)
        for wrist, ankle in zip(figure.joints[_WRISTS], figure.joints[_ANKLES], strict=True):
            disc(wrist, 0.11 * figure.torso, skin)
            disc(ankle, 0.13 * figure.torso, (0, 0, 0))
    return image.reduce(scale)


def _draw_thing(pen: ImageDraw.ImageDraw, thing: _Thing, scale: int) -> None:
    def box(*corners: float) -> list[float]:
        """From units of the radius around the centre."""
        return (scale * (np.tile(thing.centre, 2) + thing.radius * np.array(corners))).tolist()

    colour = OBJECT_COLOURS[thing.name]
    match thing.name:
        case "sports_ball":
            pen.ellipse(box(-1, -1, 1, 1), colour)
        case "suitcase":
            pen.rectangle(box(-1, -0.6, 1, 1), colour)
            pen.rectangle(box(-0.4, -1, 0.4, -0.5), outline=colour, width=scale)
        case "backpack":
            pen.rounded_rectangle(box(-0.9, -1, 0.9, 1), thing.radius, colour)
        case "teddy_bear":
            for corners in (-0.85, -0.7, 0.85, 1), (-1, -1, -0.3, -0.3), (0.3, -1, 1, -0.3):
                pen.ellipse(box(*corners), colour)
        case "bowl":
            pen.pieslice(box(-1, -2.8, 1, 1), 0, 180, colour)


def _annotation(figures: list[_Figure]) -> dict[str, list[Any]]:
    def inclusive(box: Float[np.ndarray, " 4"]) -> list[float]:
        return np.add(box, (1, 1, 0, 0)).round(1).tolist()

    busy = [
        (figure, figure.verb, figure.thing) for figure in figures if figure.verb and figure.thing
    ]
    return {
        "boxes_h": [inclusive(figure.box) for figure, _, _ in busy],
        "boxes_o": [inclusive(thing.box) for _, _, thing in busy],
        "hoi": [CLASSES.index((verb, thing.name)) for _, verb, thing in busy],
        "verb": [VERBS.index(verb) for _, verb, _ in busy],
        "object": [OBJECTS.index(thing.name) for _, _, thing in busy],
        "states": [{part: [verb] for part in figure.parts} for figure, verb, _ in busy],
    }


def _jittered(box: Float[np.ndarray, " 4"], rng: np.random.Generator) -> list[float]:
    """As COCO's x, y, width, height."""
    moved = box + rng.normal(0, 0.03, 4) * np.tile(box[2:] - box[:2], 2)
    return np.concatenate([moved[:2], moved[2:] - moved[:2]]).round(1).tolist()


def _detect(
    figures: list[_Figure], things: list[_Thing], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Simulates a detector: loose boxes, an occasional miss, and one box around nothing."""
    found = [("person", figure.box, rng.uniform(0.75, 1)) for figure in figures]
    found += [(t.name, t.box, rng.uniform(0.6, 1)) for t in things if rng.random() > 0.02]
    phantom = _Thing(OBJECTS[rng.integers(len(OBJECTS))], rng.uniform(0.1, 0.9, 2) * SIZE, 8)
    found.append((phantom.name, phantom.box, rng.uniform(0.2, 0.6)))
    return [
        {"category_id": name, "bbox": _jittered(box, rng), "score": round(score, 3)}
        for name, box, score in found
    ]


def _estimate_pose(figure: _Figure, rng: np.random.Generator) -> dict[str, Any]:
    joints = figure.joints + rng.normal(0, 0.7, figure.joints.shape)
    keypoints = np.column_stack([joints, rng.uniform(0.6, 1, len(joints))])
    return {"bbox": _jittered(figure.box, rng), "keypoints": keypoints.round(2).ravel().tolist()}
