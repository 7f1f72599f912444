import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfds_hicodet import hico
from tfds_hicodet.errors import InputError
from tfds_hicodet.phrases import read_phrase, spelt

READINGS = {
    "a person riding a bike": ("ride", "bicycle"),
    "A photo of a young woman who is walking her dogs.": ("walk", "dog"),
    "Is anyone smoking?": ("smoke", ""),
    "people texting on their phones": ("text_on", "cell_phone"),
    "smoking": ("smoke", ""),
    "cycling": ("cycle", ""),
    "drinks from a cup": ("drink_from", "cup"),
    "hug a woman": ("hug", "person"),
    "man hugs children": ("hug", "person"),
    "nurse baby": ("nurse", "person"),
    "riding bikes": ("ride", "bicycle"),
    "horse riding": ("ride", "horse"),
    "hold frying pan": ("hold", "frying_pan"),
    "climb building": ("climb", "building"),
    "cuts with knives": ("cut_with", "knife"),
    "blow bubbles": ("blow", "bubbles"),
    "brushing her teeth": ("brush", "teeth"),
    "wear glasses": ("wear", "glasses"),
    "saw wood": ("saw", "wood"),
    "ski skis": ("ski", "skis"),
    "riding_a_bike": ("ride", "bicycle"),
    "sit_down": ("sit_down", ""),
    "sit down": ("sit_down", ""),
    "walk slowly": ("walk_slowly", ""),
    "sit on a park bench": ("sit_on", "park_bench"),
    "play basketball": ("play", "basketball"),
    "sitting_on bikes": ("sitting_on", "bikes"),
    "hold salt_and_pepper": ("hold", "salt_and_pepper"),
}


@pytest.mark.parametrize(("phrase", "names"), READINGS.items())
def test_plain_english_is_read(phrase, names):
    assert read_phrase(phrase) == (phrase, *names)


def test_hico_dets_classes_read_as_themselves():
    for names in hico.vocabulary().class_names:
        assert read_phrase(spelt(*names)).names == names


def test_a_models_own_class_is_taken_word_for_word():
    classes = {("not_wearing", "helmet"), ("riding", "bike")}
    assert read_phrase("Not wearing helmet", classes).names == ("not_wearing", "helmet")
    assert read_phrase("riding bike", classes).names == ("riding", "bike")


@pytest.mark.parametrize(
    ("phrase", "cause"),
    [
        ("not playing guitar", "negation"),
        ("ride a bike without a helmet", "two phrases"),
        ("a man who isn't smoking", "negation"),
        ("wear no_helmet", "negation"),
        ("ride bicycle, hold cup", "list"),
        ("ride bicycle . hold cup", "list"),
        ("smoking or drinking", "list"),
        ("a dog catching a frisbee", "what a person does"),
        ("person", "what a person does"),
        (" ", "no words"),
        ("hold caf\udce9", "UTF-8"),
        ("x" * 201, "200 characters"),
    ],
)
def test_what_is_not_one_action_is_refused(phrase, cause):
    with pytest.raises(InputError, match=cause):
        read_phrase(phrase)


@given(st.text(max_size=30) | st.lists(st.sampled_from(" ".join(READINGS).split())).map(" ".join))
def test_any_text_is_read_or_refused(phrase):
    try:
        assert read_phrase(phrase).verb
    except InputError as error:
        assert "phrase" in str(error)
