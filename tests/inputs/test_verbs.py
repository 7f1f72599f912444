"""Who does what to which object, in CVAT, labelme and Label Studio."""

import json
import pathlib
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.exports import (
    box,
    choice,
    cvat,
    element,
    frame,
    interactions,
    label_studio,
    labelme,
    notes,
    pairs,
    polygon,
    region,
    relation,
    shape,
    task,
)
from tfds_hicodet.errors import InputError

PERSON = box("person", 0)
ON_OBJECT = [box("person", 50, group=2), box("cup", 60, group=2, verb="hold")]
ON_PERSON = [box("person", 70, group=3, verb="push"), box("cart", 80, group=3)]
HUG = [PERSON, box("person", 9, verb="hug")]


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (
            [box("person", 0, action="ride, Sit on"), box("a", 9)],
            "0 ride a 9-17|0 sit_on a 9-17",
        ),
        ([PERSON, box("a", 9, verb_1="x", verb_2="y")], "0 x a 9-17|0 y a 9-17"),
        ([PERSON, box("a", 9, ride="true", fix="false", occluded="true")], "0 ride a 9-17"),
        ([PERSON, box("a", 9, 'rotation="90"'), element("tag", "ride")], "0 ride a 11-15"),
        ([PERSON, box("a", 9), element("tag", "event", verb="ride")], "0 ride a 9-17"),
        ([box("person", 0, masked="true"), box("a", 9, verb="x", new="true")], "0 x a 9-17"),
        ([box("person", 0, activity="standing"), box("a", 9, verb="x")], "0 x a 9-17"),
        ([box("person", 0, verb="No action"), box("a", 9, verb="x")], "0 x a 9-17"),
        ([box("person", 0, verb="x"), box("a", 9, verb="x")], "0 x a 9-17"),
        ([PERSON, box("a", 9, verb="x"), box("b", 5, verb="y")], "0 x a 9-17|0 y b 5-13"),
        ([box("person", 0, verb="x"), box("a", 9), box("b", 5)], "0 x a 9-17|0 x b 5-13"),
        (
            [box("person", 0, verb="x"), box("person", 5, verb="y"), box("a", 9)],
            "0 x a 9-17|5 y a 9-17",
        ),
        (HUG, "9 hug person 0-8"),
        ([*HUG, *ON_PERSON], "9 hug person 0-8|70 push cart 80-88"),
        ([*HUG, *ON_OBJECT], "50 hold cup 60-68|0 hug person 9-17"),
        ([PERSON, polygon("a", 9, verb="x"), polygon("a", 40)], "0 x a 9-48"),
        ([polygon("person", 30), polygon("Person", 3), box("a", 9, verb="x")], "3 x a 9-17"),
        ([PERSON, box("a", 9, verb="x"), box("a", 40, verb="x")], "0 x a 9-17|0 x a 40-48"),
        ([PERSON, box("a", 9, verb="x"), element("skeleton", "body")], "0 x a 9-17"),
        (
            [
                PERSON,
                element("ellipse", "a", 'cx="9" cy="9" rx="5" ry="5" rotation="45"', verb="x"),
            ],
            "0 x a 4-14",
        ),
    ],
)
def test_a_group_that_settles_its_pairs(tmp_path, shapes, expected):
    assert pairs(cvat(tmp_path, frame("a.jpg", *shapes))) == expected


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([PERSON, box("tennis racket", 9)], "'tennis_racket' has no verb"),
        ([PERSON, box("a", 9, verb="", new="true")], "no verb in the field 'verb'"),
        ([PERSON, box("a", 9, new="true"), *ON_OBJECT], "no verb in the field 'verb'"),
        ([PERSON, box("a", 9, verb="__undefined__")], "has no verb"),
        ([PERSON, box("a", 9, interaction="true")], "has no verb"),
        ([PERSON, box("a", 9, verb="x"), box("b", 5)], "'b' has no verb"),
        ([box("person", 0, activity="sit"), box("a", 9, action="x")], "'activity'.*'action'"),
        ([box("person", 0, activity="sit"), box("a", 9, x="true")], "'activity'.*checkboxes"),
        ([PERSON, box("a", 9, new="true"), element("tag", "x")], "checkboxes.*tags"),
        ([box("person", 0, masked="true"), box("a", 9, x="true")], "both 'masked' and 'x'"),
        ([box("person", 0, verb="hold"), box("a", 9, verb="x")], "both 'hold' and 'x'"),
        ([box("person", 0, verb="x, y"), box("a", 9), box("b", 5)], "who acts on what"),
        ([PERSON, box("person", 5), box("a", 9, verb="x, y")], "who acts on what"),
        (
            [PERSON, box("a", 9), box("b", 5), element("tag", "x"), element("polyline", "y")],
            "who acts on what",
        ),
        ([PERSON, box("a", 9, verb="x")] * 2, "who acts on what"),
        ([*HUG, *ON_OBJECT, *ON_PERSON], "which of two people acts"),
        ([box("cat", 0), box("a", 9, verb="x")], "group 1: it has no person"),
        ([PERSON, polygon("a", 9, verb="x"), polygon("a", 40, verb="y")], "one 'a' or several"),
        ([PERSON, polygon("a", 9, verb="x"), box("a", 9, verb="x")], "one 'a' or several"),
        ([polygon("person", 0, verb="hug"), polygon("person", 9)], "one 'person' or several"),
        ([PERSON, box("a", 9), element("cuboid", "b", verb="x")], "'b' has a verb but no box"),
        ([box("person", 0, verb="ride")], "has no interaction"),
    ],
)
def test_a_group_that_does_not_is_refused(tmp_path, shapes, message):
    with pytest.raises(InputError, match=message) as error:
        pairs(cvat(tmp_path, frame("a.jpg", *shapes)))
    assert str(tmp_path) in str(error.value)


_SHAPE = st.tuples(
    st.sampled_from([box, polygon]),
    st.sampled_from(["person", "person", "cup", "cart"]),
    st.sampled_from(["", "", "hold", "push", "hold,push"]),
    st.booleans(),
)


@given(st.lists(_SHAPE, min_size=2, max_size=4), st.randoms())
def test_neither_order_nor_checkboxes_change_what_is_read(drawn, random):
    def outcome(shapes):
        with tempfile.TemporaryDirectory() as folder:
            try:
                return pairs(cvat(pathlib.Path(folder), frame("a.jpg", *shapes, *ON_OBJECT)))
            except InputError:
                return "refused"

    plain, ticked = [], []
    for x, (draw, label, verb, tick) in enumerate(drawn):
        plain.append(draw(label, x, verb=verb))
        ticked.append(draw(label, x, verb=verb, new=tick))
    random.shuffle(ticked)
    assert outcome(ticked) == outcome(plain)


def test_what_is_not_read_is_noted(tmp_path):
    default = "<attribute><name>verb</name><default_value>hold</default_value></attribute>"
    shapes = [*ON_OBJECT, box("person", 0, masked="true"), polygon("a", 9, verb="x")]
    shapes += [polygon("a", 20), box("cart", 90, group=None, verb="push")]
    found = notes(cvat(tmp_path, f"<meta>{default}</meta>", frame("a.jpg", *shapes)))
    assert "from the field 'verb', not from checkboxes" in found and "joined in 1 groups" in found
    assert "1 shapes have a verb" in found and "1 boxes are in no interaction" in found
    assert "1 interactions have the verb 'hold', which CVAT also writes by default" in found


def test_a_frame_counts_once_somebody_has_labelled_it(tmp_path):
    frames = {
        "a.jpg": [box("person", 0, 'source="auto"'), box("a", 9, 'source="auto"', verb="x")],
        "bystander.jpg": [box("person", 0, group=None)],
        "nothing.jpg": [element("tag", "None", group=None)],
        "detected.jpg": [box("person", 0, 'source="auto"', group=None)],
        "later.jpg": [element("tag", "to do", group=None)],
        "untouched.jpg": [],
    }
    cvat(tmp_path, *(frame(name, *shapes) for name, shapes in frames.items()))
    assert list(interactions(tmp_path)) == ["a.jpg", "bystander.jpg", "nothing.jpg"]
    assert "3 frames have no box" in notes(tmp_path)


@pytest.mark.parametrize("remark", ['{"score": 0.9, "text": "person"}', "0.9", "he is half hidden"])
@pytest.mark.parametrize("verb", [{"description": "Sit on."}, {"flags": {"sit on": True}}])
def test_a_remark_in_labelme_is_no_verb(tmp_path, remark, verb):
    person = shape("person", 0, description=remark)
    pieces = shape("a", 9, "polygon", **verb), shape("a", 30, "mask")
    assert pairs(labelme(tmp_path / "a.json", person, *pieces)) == "0 sit_on a 9-38"
    with pytest.raises(InputError, match="has no verb"):
        pairs(labelme(tmp_path / "a.json", person, shape("a", 9)))


def test_all_of_labelmes_files_carry_verbs_in_one_way(tmp_path):
    labelme(tmp_path / "a.json", shape("person", 0), shape("a", 9, description="hold"))
    labelme(tmp_path / "b.json", shape("person", 0, flags={"masked": True}), shape("a", 9))
    with pytest.raises(InputError, match=r"descriptions .*a\.json.*flags .*'masked' in .*b\.json"):
        pairs(tmp_path)


def test_labelmes_circles_lines_and_points(tmp_path):
    circle = shape("ball", 0, "circle") | {"points": [[10, 10], [13, 14]]}
    others = shape("kick", 0, "line"), shape("knee", 3, "point")
    assert pairs(labelme(tmp_path / "a.json", shape("person", 2), circle, *others)) == (
        "2 kick ball 5-15"
    )


A, B, C = region("a", "person", 0), region("b", "cup", 50), region("c", "cart", 70)
OTHER = region("b", "person", 50)
ELLIPSE = {"x": 50, "y": 50, "radiusX": 5, "radiusY": 20, "rotation": 90}
TO_C = {"end": "c"}


def piece(id_, x, **more):
    return region(id_, "bench", value={"points": [[x, 1], [x + 5, 1], [x, 9]]}, **more)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([A, OTHER, relation("hug")], "0 hug person 100-140"),
        ([A, OTHER, relation("hug", direction="left")], "100 hug person 0-40"),
        ([A, OTHER, relation("x", direction="bi")], "0 x person 100-140|100 x person 0-40"),
        ([region("a", "dog"), region("b", "Human", 50), relation("pet")], "100 pet dog 20-60"),
        ([A, B, relation("hold"), choice("b", "colour", "red")], "0 hold cup 100-140"),
        (
            [A, B, relation(), choice("b", "c", "X", "y", "occluded")],
            "0 x cup 100-140|0 y cup 100-140",
        ),
        (
            [A, B, relation(), choice("b", "verb", "hold"), choice("b", "colour", "red")],
            "0 hold cup 100-140",
        ),
        (
            [A, relation("x"), region("b", "a", value=B["value"] | {"rotation": 90})],
            "0 x a 60-100",
        ),
        (
            [A, relation("x"), region("b", "a", value=ELLIPSE)],
            "0 x a 80-120",
        ),
        ([A, piece("b", 10), piece("c", 40, parentID="b"), relation("x")], "0 x bench 20-90"),
        ([A, piece("b", 10), piece("c", 40), relation("x")], "0 x bench 20-30"),
    ],
)
def test_relations_that_settle_their_pairs(tmp_path, results, expected):
    assert pairs(label_studio(tmp_path, task(*results))) == expected


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([A, region("b", "tennis racket"), relation()], "'tennis_racket' has no verb"),
        (
            [A, B, C, relation("hold"), relation(**TO_C), choice("c", "colour", "red")],
            "'cart' has no verb in the labels of relations",
        ),
        (
            [A, B, relation(), choice("a", "pose", "sit"), choice("b", "use", "hold")],
            "'pose'.*'use'",
        ),
        ([A, B, relation(), choice("a", "c", "sit"), choice("b", "c", "x")], "both 'sit' and 'x'"),
        ([A, B, C, relation(), relation(**TO_C), choice("a", "c", "x", "y")], "who acts on what"),
        ([A, piece("b", 9), piece("c", 40), relation(start="c")], "pieces of one thing"),
        ([A, region("b", "cup") | {"type": "brushlabels"}, relation("x")], "brush stroke"),
    ],
)
def test_relations_that_do_not_are_refused(tmp_path, results, message):
    with pytest.raises(InputError, match=message) as error:
        pairs(label_studio(tmp_path, task(*results)))
    assert "task 1" in str(error.value)


def test_only_the_latest_submitted_annotation_counts(tmp_path):
    done = task(A, B, C, relation("hold"))
    done["annotations"][0]["updated_at"] = "2024-02"
    done["annotations"] += [{"result": [], "updated_at": "2024-01"}]
    skipped = task() | {"annotations": [{"result": [], "was_cancelled": True}]}
    guessed = task() | {"annotations": [], "predictions": done["annotations"]}
    path = label_studio(tmp_path, done, skipped, guessed)
    assert pairs(path) == "0 hold cup 100-140"
    assert "2 tasks are left out" in notes(path) and "1 boxes are in no" in notes(path)


@pytest.mark.parametrize(
    "content",
    [
        [task(image="a.jpg", split="NEST")],
        [task(image="NEST")],
        [task(A, B, relation("NEST"))],
        [task(A | {"original_width": "NEST"})],
        {"shapes": [shape("person", 0, flags={"hold": "NEST"})], "imagePath": "a.jpg"},
        {"shapes": [shape("person", 0, attributes={"verb": "NEST"})], "imagePath": "a.jpg"},
    ],
)
def test_nesting_just_within_the_parsers_limit_is_refused(tmp_path, content):
    path = tmp_path / "deep.json"
    path.write_text(json.dumps(content).replace('"NEST"', "[" * 1010 + "]" * 1010))
    with pytest.raises(InputError, match=r"deep\.json"):
        pairs(path)
