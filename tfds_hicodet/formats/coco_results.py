"""Detections and keypoints in COCO's results format, as detectors and AlphaPose write it."""

from __future__ import annotations

import collections
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfds_hicodet import files, hico
from tfds_hicodet.body import KEYPOINTS
from tfds_hicodet.boxes import iou
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.formats import numbering as numberings
from tfds_hicodet.formats.columns import Rows
from tfds_hicodet.names import hint, normalise
from tfds_hicodet.records import Detections, Poses, Table, rows_by_image

if TYPE_CHECKING:
    from jaxtyping import Float, Int

UNLISTED = -1  # an image or object that the dataset does not have
NUMBERINGS = numberings.NUMBERINGS
_AMBIGUOUS = -2
_JOINTS_MARGIN = 0.1  # a body reaches beyond its joints
_JOINT_COUNTS = (17, 23, 26, 68, 133, 136)  # COCO, COCO-WholeBody and Halpe; OpenPose's differ
_IMAGE_KEYS = ("file_name", "filename", "image_name", "image_path")
_OBJECT_KEYS = ("category_name", "category")


def read_detections(
    path: PathLike, names: Sequence[str], objects: Sequence[str], *, numbering: str | None = None
) -> tuple[Detections, Int[np.ndarray, " detections"]]:
    """All rows, and each one's index into `names`. Images and objects may be UNLISTED.

    Without one of `NUMBERINGS`, numbers are COCO's, and a file that suggests otherwise is refused.
    """
    return read_beside_labels(path, names, objects, numbering, labelled={})[:2]


def read_beside_labels(
    path: PathLike,
    names: Sequence[str],
    objects: Sequence[str],
    numbering: str | None,
    labelled: Mapping[int, Detections],
    usual: str = "coco",
) -> tuple[Detections, Int[np.ndarray, " detections"], str | None]:
    """`read_detections`, where some images' `labelled` boxes show the numbering. Adds its name."""
    rows, entries, images, tables = _entries(path, names)
    scores = rows.numbers(rows.field(entries, "score", 1 if tables else ...), "score")
    rows.require((scores >= 0) & (scores <= 1), scores.tolist(), "score must be from 0 to 1")
    boxes = _corners(rows, rows.field(entries, "bbox"))
    categories = _table(tables, "categories", "name", path)
    ids = _named(rows, entries, "category_id", _OBJECT_KEYS, categories)
    counts = collections.Counter(ids)
    # A name beside a number may be any object's; a bare one that nothing knows is a slip.
    known = {*objects, *hico.coco_objects().values()}
    for id_ in (id_ for id_ in counts if isinstance(id_, str) and normalise(id_) not in known):
        entry = entries[row := ids.index(id_)]
        if not (categories or entry.keys() & _OBJECT_KEYS):
            near = hint(normalise(id_), objects)
            rows.fail(row, f"unknown category_id {id_!r}{near}. Correct or remove it")
    numbers = {id_: count for id_, count in counts.items() if not isinstance(id_, str)}
    if numbers and not numbering:
        order = np.argsort(images, kind="stable")
        starts, overlaps = np.searchsorted(images[order], np.arange(len(names) + 1)), []
        for image, truth in labelled.items():
            own = order[starts[image] : starts[image + 1]]
            close = iou(truth.boxes[:, None], boxes[own]) >= 0.5
            for thing, hits in zip(truth.objects, close, strict=True):
                if met := {ids[row] for row in own[hits]}:
                    overlaps += [(objects[thing], met)] * (met <= numbers.keys())
        try:
            numbering = numberings.choose(numbers, objects, overlaps, usual)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    meaning = numberings.names_of(numbering or usual, objects)
    for id_ in numbers.keys() - meaning.keys():
        rows.fail(ids.index(id_), f"the numbering {numbering} has no category_id {id_}. Check it")
    index = {name: position for position, name in enumerate(objects)}
    found = {id_: index.get(meaning.get(id_) or normalise(id_), UNLISTED) for id_ in counts}
    things = np.array([found[id_] for id_ in ids], np.int64)
    return Detections(boxes, things, scores), images, numbering if numbers else None


def by_image(table: Table, images: Int[np.ndarray, " rows"], count: int) -> list[Table]:
    """What a reader here gives, as one table for each of its `count` names. UNLISTED rows go."""
    keep = images != UNLISTED
    if isinstance(table, Detections):
        keep &= table.objects != UNLISTED
    order = np.flatnonzero(keep)[np.argsort(images[keep], kind="stable")]
    return rows_by_image(type(table)(*(column[order] for column in table)), images[order], count)


def read_poses(path: PathLike, names: Sequence[str]) -> tuple[Poses, Int[np.ndarray, " poses"]]:
    """All rows, and each one's index into `names`, which may be UNLISTED."""
    rows, entries, images, _ = _entries(path, names)
    joints = rows.field(entries, "keypoints")
    good = [isinstance(values, list) and len(values) / 3 in _JOINT_COUNTS for values in joints]
    counts = ", ".join(map(str, _JOINT_COUNTS[1:]))
    rule = f"keypoints must be 51 numbers, for COCO's 17 joints, or {counts} joints that start so"
    rows.require(good, joints, rule)
    joints = [values[: KEYPOINTS * 3] for values in joints]
    keypoints = rows.numbers(joints, "keypoints", KEYPOINTS * 3).reshape(-1, KEYPOINTS, 3)
    keypoints[..., 2] = keypoints[..., 2].clip(0, 1)  # COCO's visibilities 1 and 2 are both certain
    keypoints[~keypoints[..., :2].any(axis=-1), 2] = 0  # how some write a joint that was not found
    given = [entry.get("bbox") or entry.get("box") for entry in entries]
    boxes = _corners(rows, [box or [0, 0, 0, 0] for box in given])
    for row, box in enumerate(given):
        if not box and len(seen := keypoints[row, keypoints[row, :, 2] > 0, :2]):
            margin = _JOINTS_MARGIN * np.ptp(seen, axis=0)
            boxes[row] = *(seen.min(axis=0) - margin), *(seen.max(axis=0) + margin)
    return Poses(boxes, keypoints), images


def _entries(
    path: PathLike, names: Sequence[str]
) -> tuple[Rows, list[Any], Int[np.ndarray, " n"], dict[str, Any]]:
    """The rows, the image of each, and the tables of a whole COCO file."""
    content = files.read_json(path)
    tables = content if isinstance(content, dict) else {}
    if not isinstance(entries := tables.get("annotations", content), list):
        raise InputError(
            f"{path} must be a JSON list in COCO's results format, or a COCO file with "
            "'annotations'; see docs/datasets.md."
        )
    rows = Rows.numbered(path, "entry")
    ids = _named(
        rows, entries, "image_id", _IMAGE_KEYS, _table(tables, "images", "file_name", path)
    )
    index = _image_index(names)
    found = {id_: _find_image(id_, index) for id_ in set(ids)}
    images = np.array([found[id_] for id_ in ids], np.int64)
    for row in np.flatnonzero(images == _AMBIGUOUS)[:1]:
        rows.fail(
            row,
            f"image_id {ids[row]!r} fits several images. Use the file's path as image_id, or "
            "give a folder with one file for each split",
        )
    _refuse_namesakes(rows, ids, found)
    if entries and (images == UNLISTED).all():
        rows.fail(
            0,
            f"neither image_id {ids[0]!r} nor any other names an image such as {names[0]!r}. "
            "Use the file name, or the number that ends it",
        )
    return rows, entries, images, tables


def _refuse_namesakes(rows: Rows, ids: list[Any], found: Mapping[Any, int]) -> None:
    """Two paths that differ in a folder are two photographs, though both end in one's name."""
    longest: dict[int, tuple[str, list[str]]] = {}
    paths = [id_ for id_, image in found.items() if image >= 0 and re.search(r"[/\\]", str(id_))]
    for path in sorted(paths, key=lambda path: (-len(path), path)):
        own = _endings(pathlib.PureWindowsPath(path.strip()))
        other, endings = longest.setdefault(found[path], (path, own))
        if own[0] not in endings and endings[0] not in own:
            rows.fail(
                ids.index(path),
                f"image_id {path!r} and {other!r} fit the same image. Remove the rows of the "
                "photograph that is not in the dataset",
            )


def _table(tables: dict[str, Any], key: str, column: str, path: PathLike) -> dict[str, str]:
    """The name of each id in one of a COCO file's tables."""
    if not isinstance(entries := tables.get(key) or [], list):
        raise InputError(f"{path}: {key!r} must be a list of objects with 'id' and {column!r}.")
    rows = Rows.numbered(path, f"{key} entry")
    ids = [str(id_).removesuffix(".0") for id_ in rows.field(entries, "id")]
    table = dict(zip(ids, names := rows.texts(rows.field(entries, column), column), strict=True))
    rows.require([table[i] == n for i, n in zip(ids, names, strict=True)], ids, "id must be unique")
    return table


def _named(
    rows: Rows, entries: list[Any], key: str, name_keys: Sequence[str], table: Mapping[str, str]
) -> list[Any]:
    """Each row's `key`, as a name wherever the row or the table has one, and else as a number."""
    ids = rows.field(entries, key, "")
    good = [isinstance(id_, int | float | str) for id_ in ids]
    rows.require(good, ids, f"{key} must be a name or a number")
    plain: dict[Any, Any] = {id_: id_ for id_ in ids}
    for id_ in plain:
        if (text := str(id_).removesuffix(".0")) in table:
            plain[id_] = table[text]
        elif table and text not in table.values():
            plain[id_] = ""
        elif key == "category_id" and re.fullmatch(r"\d{1,9}", text):
            plain[id_] = int(text)
    named = [plain[id_] for id_ in ids]
    for name_key in sorted({*name_keys} & set().union(*entries), key=name_keys.index, reverse=True):
        for row, name in enumerate(rows.field(entries, name_key, "")):
            if isinstance(name, str) and name.strip():
                named[row] = name
    rule = f"{key} must be " + ("listed in the file's table" if table else "a name or a number")
    rows.require([id_ != "" for id_ in named], ids, rule)
    return named


def _image_index(names: Sequence[str]) -> dict[str | float, int]:
    """Maps each way of naming an image (path, file name, stem, number) to its position."""
    index: dict[str | float, int] = {}
    for position, name in enumerate(names):
        path = pathlib.PureWindowsPath(name)  # splits at both kinds of slash
        keys: set[str | float] = {path.stem, *_endings(path)}
        keys.update(map(int, re.findall(r"\d{1,99}$", path.stem)))
        for key in keys:
            index[key] = _AMBIGUOUS if key in index else position
    return index | {_endings(pathlib.PureWindowsPath(n))[0]: i for i, n in enumerate(names)}


def _endings(path: pathlib.PurePath) -> list[str]:
    """The path with ever fewer of its folders."""
    return ["/".join(path.parts[start:]) for start in range(len(path.parts) or 1)]


def _find_image(id_: str | float, index: Mapping[str | float, int]) -> int:
    if not isinstance(id_, str):
        return index.get(id_, UNLISTED)
    for key in _endings(pathlib.PureWindowsPath(id_.strip())):
        if key in index:
            return index[key]
    return index.get(int(id_), UNLISTED) if re.fullmatch(r"\d{1,99}", id_) else UNLISTED


def _corners(rows: Rows, values: list[Any]) -> Float[np.ndarray, "rows 4"]:
    boxes = rows.numbers(values, "the box", 4)
    rows.require((boxes[:, 2:] >= 0).all(axis=1), values, "the box must be x, y, width, height")
    boxes[:, 2:] += boxes[:, :2]
    return boxes
