"""Reads the predictions that PPDM, QPIC and their descendants hand to their evaluators."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import PathLike, parse_json, read_json
from tfds_hicodet.lookup import ClassLookup, ImageLookup
from tfds_hicodet.vocabulary import PERSON, Vocabulary

_FORM = (
    "Expected a list of {file_name, predictions: [{bbox, category_id}], "
    "hoi_prediction: [{subject_id, object_id, category_id, score}]}."
)


def read_ppdm_json(
    path: PathLike, image_names: Sequence[str], vocabulary: Vocabulary, open_classes: bool
) -> tuple[tuple[np.ndarray, ...], Callable[[int, str], InputError]]:
    """The unchecked fields of `Predictions`, and what names a row's place in the file.

    Its boxes are 0-based and inclusive.

    The subjects' category tells the numbering. PPDM's person is 1: objects have COCO's ids and
    verbs count from 1. QPIC's person is 0: objects are in COCO's order and both count from 0.
    GEN-VLKT's boxes have none, and a pair has its class, from 0. With `open_classes` the numbers
    follow the vocabulary, not HICO-DET, and a class that no label has is passed over.
    """
    entries = read_json(path)
    if isinstance(entries, str):  # GEN-VLKT and HOICLIP save Python's spelling of their results
        text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", entries).replace("'", '"')
        entries = parse_json(text.encode(), path)
    if not isinstance(
        entries := entries.get("preds") if isinstance(entries, dict) else entries, list
    ):
        raise InputError(f"{path} is not a list of images. {_FORM}")
    find_image, find_class = ImageLookup(image_names), functools.cache(ClassLookup(vocabulary))
    is_own = open_classes or not {*vocabulary.class_names} <= {*hico.vocabulary().class_names}
    order = vocabulary if is_own else hico.vocabulary()
    class_names = dict(enumerate(order.class_names))
    coco = dict(enumerate(vocabulary.objects, start=1)) if open_classes else hico.coco_objects()
    verbs = (vocabulary if open_classes else hico.vocabulary()).verbs
    first = [*coco.values()].index(PERSON)
    numberings = {
        first: (dict(enumerate(verbs)), dict(enumerate(coco.values()))),
        first + 1: (dict(enumerate(verbs, start=1)), coco),
    }
    person = None
    rows, places = [], []
    for number, entry in enumerate(entries):
        place = f"{path}, entry {number}"
        try:
            image = find_image(entry["filename"] if "filename" in entry else entry["file_name"])
            boxes = dict(enumerate(entry["predictions"]))
            for index, pair in enumerate(entry["hoi_prediction"]):
                place = f"{path}, entry {number}, hoi_prediction {index}"
                human, thing = (_pick(boxes, pair, key) for key in ("subject_id", "object_id"))
                if "category_id" not in human and "category_id" not in thing and not open_classes:
                    verb, object_name = _pick(class_names, pair, "category_id")
                else:
                    person = int(human["category_id"]) if person is None else person
                    if person not in numberings or int(human["category_id"]) != person:
                        raise InputError(
                            "the subject is no person. Give all subjects category "
                            f"{first} or {first + 1}."
                        )
                    verb_names, object_names = numberings[person]
                    verb = _pick(verb_names, pair, "category_id")
                    object_name = _pick(object_names, thing, "category_id")
                score = float(pair["score"])
                try:
                    class_id = find_class(verb, object_name)
                except InputError:
                    if open_classes or score == 0:  # 0 is how QPIC marks an impossible verb
                        continue
                    raise
                rows.append((image, class_id, score, *_corners(human), *_corners(thing)))
                places.append((number, index))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        except KeyError as error:
            raise InputError(f"{place}: {error} is missing. {_FORM}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{place}: a value has the wrong form ({error}). {_FORM}") from None

    def row_error(row: int, problem: str) -> InputError:
        number, index = places[row]
        return InputError(f"{path}, entry {number}, hoi_prediction {index}: {problem}")

    table = np.array(rows, np.float64).reshape(-1, 11)
    images, classes = table[:, :2].T.astype(np.int32)
    return (images, classes, table[:, 2], table[:, 3:7], table[:, 7:]), row_error


def _pick(options: dict[Any, Any], fields: dict[str, Any], key: str) -> Any:
    if (index := float(fields[key])) not in options:
        raise InputError(f"{key} {fields[key]!r} is out of range. Correct or remove it.")
    return options[index]


def _corners(detection: dict[str, Any]) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = map(float, detection["bbox"])
    return x1, y1, x2 + 1, y2 + 1
