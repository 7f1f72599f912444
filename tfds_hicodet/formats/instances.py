"""The JSON layout of fredzzhang/hicodet, which a user's own dataset has too."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tfds_hicodet import states
from tfds_hicodet.body import GROUP_OF_PART, GROUPS, PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike
from tfds_hicodet.formats.columns import Rows
from tfds_hicodet.names import hint, normalise
from tfds_hicodet.records import Annotations, Pairs, pairs_without_states
from tfds_hicodet.vocabulary import PERSON, Vocabulary

if TYPE_CHECKING:
    from jaxtyping import Int

PAIR_KEYS = ("boxes_h", "boxes_o", "hoi", "verb", "object", "states")


def read(content: dict[str, Any], path: PathLike) -> Annotations:
    vocabulary = _vocabulary(content, path)
    names = Rows.numbered(path, "filenames entry").texts(_list(content, "filenames", path), "it")
    images = Rows.of_images(path, names)
    labelled = "annotation" in content
    if not labelled and (near := hint("annotation", content)):
        raise InputError(f"{path} has no key 'annotation' but a similar one{near}. Rename it.")
    entries = _list(content, "annotation", path, len(names)) if labelled else [{}] * len(names)
    sizes = _list(content, "size", path, len(names)) if "size" in content else [[0, 0]] * len(names)

    lists = {key: images.field(entries, key, []) for key in PAIR_KEYS}
    rows, human_boxes, pair_images = images.nested(lists["boxes_h"], "boxes_h", "pair")
    counts = np.bincount(pair_images, minlength=len(names))
    for image in np.flatnonzero(counts == 0).tolist():
        if entries[image] and "boxes_h" not in entries[image]:
            images.fail(image, f"no key 'boxes_h'{hint('boxes_h', entries[image])}")

    def column(key: str) -> list[Any]:
        if key == "states":  # may be left out image by image
            lists[key] = [given or [None] * n for given, n in zip(lists[key], counts, strict=True)]
        _, values, parents = images.nested(lists[key], key, "pair")
        good = np.bincount(parents, minlength=len(names)) == counts
        images.require(good, lists[key], f"{key} must have one entry for each of boxes_h")
        return values

    ids = {key: column(key) for key in ("hoi", "verb", "object") if any(lists[key])}
    pairs = pairs_without_states(
        rows.inclusive_boxes(human_boxes, "boxes_h"),
        rows.inclusive_boxes(column("boxes_o"), "boxes_o"),
        _classes(ids, rows, vocabulary) if human_boxes else np.zeros(0, np.int64),
        vocabulary,
    )
    if any(lists["states"]):
        pairs = _with_states(pairs, column("states"), rows, vocabulary)
    return Annotations(vocabulary, names, images.sizes(sizes, "size"), pairs, pair_images)


def _list(
    content: dict[str, Any], key: str, path: PathLike, images: int | None = None
) -> list[Any]:
    values = content.get(key)
    if not isinstance(values, list):
        raise InputError(f"{path} needs a list under the key {key!r}; see docs/datasets.md.")
    if images is not None and len(values) != images:
        raise InputError(
            f"{path} has {images} filenames but {len(values)} entries in {key!r}. "
            "Give one for each image."
        )
    return values


def read_names(content: dict[str, Any], key: str, path: PathLike) -> tuple[str, ...]:
    rows = Rows.numbered(path, f"{key} entry")
    names = [normalise(name) for name in rows.texts(_list(content, key, path), "it")]
    _require_distinct(names, rows)
    return tuple(names)


def _require_distinct(values: list[Any], rows: Rows) -> None:
    first: dict[Any, int] = {}
    for row, value in enumerate(values):
        if first.setdefault(value, row) != row:
            rows.fail(row, f"{value!r} repeats entry {first[value] + 1}. List it once")


def _vocabulary(content: dict[str, Any], path: PathLike) -> Vocabulary:
    verbs, objects = read_names(content, "verbs", path), read_names(content, "objects", path)
    rows = Rows.numbered(path, "correspondence entry")
    table = rows.numbers(
        _list(content, "correspondence", path), "[hoi, object, verb]", 3
    ).T.tolist()
    if not table[0]:
        raise InputError(f"{path} lists no class. Add [hoi, object, verb] to 'correspondence'.")
    ids = rows.ids(table[0], "hoi", 0, len(table[0]) - 1).tolist()
    object_ids = rows.ids(table[1], "object", 0, len(objects) - 1).tolist()
    verb_ids = rows.ids(table[2], "verb", 0, len(verbs) - 1).tolist()
    classes = list(zip(verb_ids, object_ids, strict=True))
    _require_distinct(ids, rows)
    _require_distinct([f"{verbs[verb]} {objects[thing]}" for verb, thing in classes], rows)
    rare = None
    if content.get("rare") is not None:
        listed = Rows.numbered(path, "rare entry").ids(
            _list(content, "rare", path), "the class", 0, len(classes) - 1
        )
        rare = tuple(sorted(set(listed.tolist())))
    return Vocabulary(
        verbs=verbs,
        objects=objects if PERSON in objects else (*objects, PERSON),
        classes=tuple(classes[row] for row in np.argsort(ids)),
        part_states=_part_states(content.get("part_states"), path),
        rare=rare,
    )


def _part_states(groups: Any, path: PathLike) -> tuple[tuple[str, str], ...]:
    if not groups:
        return ()
    if not isinstance(groups, dict) or not {normalise(group) for group in groups} <= set(GROUPS):
        raise InputError(
            f"{path}: 'part_states' must map some of {', '.join(GROUPS)} to lists of state names."
        )
    return states.state_names(
        {normalise(group): read_names(groups, group, path) for group in groups}
    )


def _classes(
    ids: dict[str, list[Any]], rows: Rows, vocabulary: Vocabulary
) -> Int[np.ndarray, " rows"]:
    verbs, objects = np.array(vocabulary.classes).T
    if "verb" in ids and "object" in ids:
        table = np.full((len(vocabulary.verbs), len(vocabulary.objects)), -1)
        table[verbs, objects] = np.arange(len(verbs))
        verb = rows.ids(ids["verb"], "verb", 0, table.shape[0] - 1)
        thing = rows.ids(ids["object"], "object", 0, table.shape[1] - 1)
        classes = table[verb, thing]
        for row in np.flatnonzero(classes < 0)[:1]:
            name = f"{vocabulary.verbs[verb[row]]} {vocabulary.objects[thing[row]]}"
            rows.fail(row, f"{name!r} is not a class. Add it to 'correspondence'; ids start at 0")
        if "hoi" in ids:
            good = rows.ids(ids["hoi"], "hoi", 0, len(verbs) - 1) == classes
            rows.require(good, ids["hoi"], "hoi must be the class of the pair's verb and object")
        return classes
    if "hoi" not in ids:
        rows.fail(0, "no class. Give 'hoi', or both 'verb' and 'object'")
    return rows.ids(ids["hoi"], "hoi", 0, len(verbs) - 1)


def _with_states(pairs: Pairs, labels: list[Any], rows: Rows, vocabulary: Vocabulary) -> Pairs:
    good = [label is None or isinstance(label, dict) for label in labels]
    rows.require(good, labels, 'states must be null or like {"right_hand": ["hold"]}')
    index = {name: state for state, name in enumerate(vocabulary.part_states)}
    entries = []
    for row, label in enumerate(labels):
        if label is not None and not index:
            rows.fail(row, "it has states, but the file lists none under 'part_states'")
        for written, given in (label or {}).items():
            if (part := normalise(written)) not in PARTS:
                rows.fail(row, f"{written!r} is not one of the parts {', '.join(PARTS)}")
            group = GROUPS[GROUP_OF_PART[PARTS.index(part)]]
            for state in given if isinstance(given, list) else [given]:
                if (key := (group, normalise(str(state)))) not in index:
                    near = hint(key[1], [name for owner, name in index if owner == group])
                    rows.fail(row, f"'part_states' lists no {group} state {state!r}{near}")
                entries.append((row, PARTS.index(part), index[key]))
    has_states = np.array([label is not None for label in labels])
    table = np.array(entries, np.int64).reshape(-1, 3)
    return Pairs(*pairs[:3], has_states, *states.encode(table, has_states, vocabulary.part_states))
