import dataclasses
import gzip
import json

import hypothesis
import numpy as np
import pytest
import scipy.io
from hypothesis import strategies as st

from rbpasta_jax.evaluation.matlab_export import write_mat
from rbpasta_jax.evaluation.predictions import read_predictions, write_csv
from tfds_hicodet.errors import InputError
from tfds_hicodet.vocabulary import Vocabulary

HEADER = "image,verb,object,score,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2\n"
CLEAN = (
    HEADER
    + "1.jpg,sit_on,dining_table,0.5,1,2,3.25,4,5,6,7,8\n0.jpg,hold,cat,0.25,0,0,9,9,1,1,2,2\n"
)
ROWS = [(1, 2, 0.5, (1, 2, 3.25, 4), (5, 6, 7, 8)), (0, 0, 0.25, (0, 0, 9, 9), (1, 1, 2, 2))]


@pytest.fixture(scope="module")
def truth(make_truth):
    return make_truth([[], []])


@pytest.fixture
def read(tmp_path, truth):
    def read(content, name="predictions.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_predictions(tmp_path / name, truth.image_names, truth.vocabulary)

    return read


@hypothesis.given(
    values=st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), max_size=20),
    name=st.text("=+-@'\",;\n aé", min_size=1).filter(lambda name: name == name.strip()),
)
def test_float32_and_awkward_names_round_trip(
    tmp_path_factory, truth, make_predictions, values, name
):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    written = make_predictions([(0, 1, v, [v] * 4, [-v] * 4) for v in values], np.float32)
    write_csv(path, written, [name], truth.vocabulary)
    found = read_predictions(path, [name], truth.vocabulary)
    np.testing.assert_equal(
        tuple(found._replace(scores=found.scores.astype(np.float32))), tuple(written)
    )
    assert (
        found.scores.argsort(kind="stable").tolist()
        == written.scores.argsort(kind="stable").tolist()
    )


def test_names_are_not_written_as_formulas(tmp_path, truth, make_predictions):
    write_csv(tmp_path / "p.csv", make_predictions(ROWS), ["=1+1", "@x"], truth.vocabulary)
    lines = (tmp_path / "p.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["'@x", "'=1+1"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My model\n\n" + CLEAN.replace("\n", "\n,,\n \n\n"),
        CLEAN.replace(",", "\t").upper().replace("_", " "),
        CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ',"a\nnote"\n').replace('"a\nnote"', "note", 1),
        CLEAN.replace("1.jpg", "images/test/1.jpg").rstrip(),
    ],
)
def test_files_as_people_save_them(read, make_predictions, content):
    np.testing.assert_equal(tuple(read(content)), tuple(make_predictions(ROWS)))


def test_an_answer_may_lack_its_object_and_its_box(tmp_path, truth, make_predictions):
    vocabulary = Vocabulary(("run", "hold"), ("", "cat", "person"), ((0, 0), (1, 1)))
    rows = [(0, 0, 0.5, (1, 2, 3, 4), [np.nan] * 4), (0, 1, 1, (1, 2, 3, 4), (5, 6, 7, 8))]
    for count in 1, 2:  # with one row, whole columns are empty
        written = make_predictions(rows[:count])
        write_csv(path := tmp_path / "p.csv", written, ["a.jpg"], vocabulary)
        header, *lines = path.read_text().splitlines()
        assert lines[0] == "a.jpg,run,,0.5,1,2,3,4,,,,"
        path.write_text("\n".join([f"{header},phrase,person", *(f'{x},"a, b",1' for x in lines)]))
        found = read_predictions(path, ["a.jpg"], vocabulary)
        np.testing.assert_equal(tuple(found), tuple(written))


def test_gzipped_csv(read):
    assert read(gzip.compress(CLEAN.encode()), "p.csv.gz").classes.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.jpg", "7.jpg", "row 3: the image '7.jpg'"),
        ("0.jpg", "\n,,\n7.jpg", "row 5: the image '7.jpg'"),
        ("hold,cat", "hodl,cat", "row 3: unknown class 'hodl cat' .*'hold cat'"),
        ("0.25,", "nan,", "row 3: the score"),
        ("0.25,", ",", "row 3: the score"),
        ("0.25,", "high,", "row 3: score is 'high'"),
        ("0.25,", "0,25,", "row 3: .* 13 cells"),
        ("0,0,9,9", '0,"1,234",9,9', "row 3: h_y1 .* thousands"),
        ("0,0,9,9", "10,0,9,9", "row 3: the human box ends before"),
        ("0,0,9,9", ",,,", "row 3: the human box is empty"),
        ("1,1,2,2", "1,1,,", "row 3: the object box is partly empty"),
        ("score", "scores", "no 'score' column .*'scores'"),
        ("o_y2", "o_y2,Score", "two 'score' columns"),
        (CLEAN, "", "no header"),
    ],
)
def test_bad_files_name_the_cause(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def json_entry(person, cat, hold):
    return {
        "file_name": "1.jpg",
        "predictions": [
            {"bbox": [0, 0, 8, 8], "category_id": person},
            {"bbox": [1, 1, 1, 1], "category_id": cat},
        ],
        "hoi_prediction": [
            {"subject_id": 0, "object_id": 1, "category_id": hold, "score": 0.25},
            {"subject_id": 0, "object_id": 1, "category_id": 5, "score": 0},
        ],
    }


@pytest.mark.parametrize("ids", [(1, 17, 37), (0, 15, 36)], ids=["ppdm", "qpic"])
def test_json_in_both_numberings(read, make_predictions, ids):
    found = read(json.dumps([json_entry(*ids)]), "p.json")
    np.testing.assert_equal(tuple(found), tuple(make_predictions([(1, *ROWS[1][1:])])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"object_id": -1}, "object_id -1"),
        ({"category_id": 5}, "unknown class"),
        ({"score": None}, "wrong form"),
        ({"score": "nan"}, "the score"),
    ],
)
def test_bad_json_names_the_entry(read, change, message):
    entry = json_entry(1, 17, 37)
    entry["hoi_prediction"][0] |= change
    with pytest.raises(InputError, match=f"entry 0, hoi_prediction 0: .*{message}"):
        read(json.dumps([entry]), "p.json")


def test_mat_export_has_the_toolkits_layout(tmp_path, truth, make_predictions):
    unboxed = (0, 1, 0.5, (0, 0, 9, 9), [np.nan] * 4)
    write_mat(tmp_path / "d.mat", make_predictions([*ROWS, unboxed]), truth)
    cells = scipy.io.loadmat(tmp_path / "d.mat")["all_boxes"]
    assert [[cell.size for cell in row] for row in cells] == [[9, 0], [0, 0], [0, 9]]
    assert cells[2, 1].tolist() == [[1, 2, 2.25, 3, 5, 6, 6, 7, 0.5]]
    partial = dataclasses.replace(truth, image_names=("HICO_test2015_00000001.jpg", "x"))
    with pytest.raises(InputError, match="9,658"):
        write_mat(tmp_path / "d.mat", make_predictions(ROWS), partial)
