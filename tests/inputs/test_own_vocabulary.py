import json

import pytest
from PIL import Image

from rbpasta_jax import cli
from rbpasta_jax.evaluation.predictions import read_predictions
from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare

BOXES = [[0, 0, 9, 9], [10, 0, 19, 9]]


def entry(name, verb, thing, keys=("annotations", "hoi_annotation")):
    boxes = [{"bbox": box, "category_id": str(n)} for box, n in zip(BOXES, (1, thing), strict=True)]
    pair = {"subject_id": 0, "object_id": 1, "category_id": verb, "score": 0.5}
    return {"file_name": name, keys[0]: boxes, keys[1]: [pair]}


def test_ppdm_annotations_with_other_names_are_not_hico_dets(tmp_path):
    (tmp_path / "images").mkdir()
    # In HICO-DET's numbering, verb 5 on category 5 is "board airplane".
    for split, verb, thing in ("train", 1, 2), ("test", 5, 5):
        (tmp_path / f"{split}_2019.json").write_text(json.dumps([entry("a.png", verb, thing)]))
    Image.new("RGB", (20, 10)).save(tmp_path / "images/a.png")
    with pytest.raises(InputError, match=r"not HICO-DET's.*vocabulary\.json"):
        prepare(tmp_path)
    names = {"verbs": ["smoke", *"bcd", "eat"], "objects": ["person", "pipe", *"cd", "food"]}
    (tmp_path / "vocabulary.json").write_text(json.dumps(names))
    dataset = prepare(tmp_path)
    assert dataset.vocabulary.class_names == [("smoke", "pipe"), ("eat", "food")]
    assert dataset.split("test")[0][0].pairs.classes.tolist() == [1]

    found = [entry("a.png", verb, 5, ("predictions", "hoi_prediction")) for verb in (1, 5)]
    (tmp_path / "found.json").write_text(json.dumps(found))
    options = [f"--annotations={tmp_path}/test_2019.json", f"--output={tmp_path}/m.json"]
    cli.main(["evaluate", f"{tmp_path}/found.json", *options])
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert metrics["default"]["full"] == pytest.approx(100) and metrics["predictions"] == 1


@pytest.mark.parametrize("spelled", [False, True])
def test_predictions_that_name_one_of_the_600_classes(tmp_path, spelled):
    pair = {"subject_id": 0, "object_id": 1, "category_id": 111, "score": 1.5}
    boxes = [{"bbox": box} for box in BOXES]
    content = [{"filename": "a.jpg", "predictions": boxes, "hoi_prediction": [pair]}]
    if spelled:
        content = str({"preds": content, "gts": []}).replace("1.5", "np.float32(1.5)")
    (tmp_path / "results.json").write_text(json.dumps(content))
    found = read_predictions(tmp_path / "results.json", ["a.jpg"], hico.vocabulary())
    assert (found.classes.tolist(), found.scores.tolist()) == ([111], [1.5])
    assert found.object_boxes.tolist() == [[10, 0, 20, 10]]
