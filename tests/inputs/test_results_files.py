import json

import numpy as np
import pytest

from tfds_hicodet import assembly, hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results
from tfds_hicodet.formats.numbering import names_of
from tfds_hicodet.sources import Extras, Source

HICO = hico.vocabulary().objects
FEW = ("person", "sports_ball", "backpack")
BOX = {"bbox": [0, 0, 9, 9], "score": 0.5}


@pytest.fixture
def write(tmp_path):
    def write(content, name="results.json"):
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture
def read(write):
    def read(ids, objects, **options):
        path = write([{"image_id": "a.jpg", "category_id": id_, **BOX} for id_ in ids])
        found = coco_results.read_detections(path, ["a.jpg"], objects, **options)
        return [objects[index] for index in coco_results.by_image(*found, 1)[0].objects]

    return read


@pytest.mark.parametrize(
    ("ids", "objects", "numbering", "expected"),
    [
        ([1, 2], HICO, None, ["person", "bicycle"]),
        ([1, 37.0, "37"], HICO, None, ["person", "sports_ball", "sports_ball"]),
        ([1, 17], FEW, None, ["person"]),
        ([1, 33], FEW, "1-80", ["person", "sports_ball"]),
        ([0, 32], FEW, "0-79", ["person", "sports_ball"]),
        ([0, 2], FEW, "dataset-0", ["person", "backpack"]),
        ([1, 2], FEW, "dataset-1", ["person", "sports_ball"]),
    ],
)
def test_without_labels_numbers_are_cocos_or_as_stated(read, ids, objects, numbering, expected):
    assert read(ids, objects, numbering=numbering) == expected


@pytest.mark.parametrize(
    ("ids", "objects"),
    [
        ([0, 32], HICO),
        ([1, 12], HICO),
        ([1, 33, 25], FEW),  # all known without gaps, and a giraffe with them
        ([1, 2], FEW),
        ([HICO.index("person") + 1, 10], HICO),
        ([*range(1, 12), *range(13, 26)], HICO),
    ],
)
def test_without_labels_doubt_is_refused(read, ids, objects):
    with pytest.raises(InputError, match=r"results\.json: .*category_id.*--numbering"):
        read(ids, objects)


@pytest.fixture
def assemble(tmp_path, write):
    def assemble(numbers):
        objects, names = ["cup", "person", "dog"], [f"{i}.jpg" for i in range(12)]
        pairs = {"boxes_h": [[1, 1, 9, 9]] * 3, "hoi": [0, 1, 1]}
        pairs["boxes_o"] = [[21, 1, 29, 9], [41, 1, 49, 9], [41, 1, 49, 9]]
        labels = {"verbs": ["hold"], "objects": objects, "filenames": names}
        labels["correspondence"] = [[0, 0, 0], [1, 2, 0]]
        write(labels | {"annotation": [pairs] * 12}, "instances_train.json")
        write(labels, "instances_test.json")
        rows = [
            {"image_id": name, "category_id": numbers[thing], "bbox": [x, 0, 9, 9], "score": 1}
            for name in names
            for thing, x in (("person", 0), ("cup", 20), ("dog", 40))
        ]
        for split in "train", "test":
            write(rows, f"detections_{split}.json")
        (tmp_path / "images").mkdir()
        return assembly.assemble(Source.find(tmp_path, Extras(), tmp_path))

    return assemble


@pytest.mark.parametrize("numbering", coco_results.NUMBERINGS)
def test_labelled_boxes_show_the_numbering_for_both_splits(assemble, numbering):
    found = assemble({v: k for k, v in names_of(numbering, ["cup", "person", "dog"]).items()})
    for split, records in found.records.items():
        assert records[0].detections.objects.tolist() == [1, 0, 2]
        assert found.audit[split]["detections_numbered"] == numbering
    assert found.audit["train"]["pairs_repeated_exactly"] == 12


def test_numbers_that_the_labels_contradict_are_refused(assemble):
    with pytest.raises(InputError, match="another object than the label on 24 of 24"):
        assemble({"person": 1, "cup": 85, "dog": 60})


def test_names_win_over_numbers(write):
    names, row = ["a/f_2.jpg", "a/f_1.jpg", "b/f_1.jpg"], {"image_id": 2, "category_id": 1, **BOX}
    tables = {
        "images": [{"id": 2, "file_name": "photos/b/f_1.jpg"}],
        "categories": [{"id": 1, "name": "Sports Ball"}, {"id": 2, "name": "drill"}],
        "annotations": [row],
    }
    for content in tables, [row | {"file_name": "b\\f_1.jpg", "category_name": "sports ball"}]:
        found, images = coco_results.read_detections(write(content), names, FEW)
        assert (found.objects.tolist(), images.tolist()) == ([1], [2])
    with pytest.raises(InputError, match="entry 1: image_id must be listed"):
        coco_results.read_poses(write(tables | {"annotations": [{"image_id": 1}]}), names)


@pytest.mark.parametrize("joints", [17, 26, 133, 136])
def test_poses_start_with_cocos_joints_and_the_origin_is_not_found(write, joints):
    keypoints = [0, 0, 1, 0, 5, 0.5, *[10, 15, 1] * 15, *[99, 99, 1] * (joints - 17)]
    poses, _ = coco_results.read_poses(write([{"image_id": 1, "keypoints": keypoints}]), ["1.jpg"])
    assert poses.keypoints[0, :, 2].tolist() == [0, 0.5, *[1] * 15]
    np.testing.assert_allclose(poses.boxes, [[-1, 4, 11, 16]])


def test_openposes_order_is_refused(write):
    with pytest.raises(InputError, match="COCO's 17 joints"):
        coco_results.read_poses(write([{"image_id": 1, "keypoints": [1] * 75}]), ["1.jpg"])
