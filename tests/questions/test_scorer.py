"""What must hold whatever the exact weights are."""

import json

import numpy as np
import pytest

from rbpasta_jax import Predictor, cli
from rbpasta_jax.prior import shipped
from rbpasta_jax.scoring.contact import contact
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.untrained import built_in_model
from rbpasta_jax.stages.new_objects import ProposeBoxes
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.training import scorer_fit
from rbpasta_jax.training.splits import Split
from tests.questions import painted
from tests.questions.painted import IDLE, KICKS, SMOKES, THROWS, ball, paint, passing, person
from tfds_hicodet.prepare import prepare

KICK = "kick a ball"


@pytest.fixture(scope="module")
def ask(published):
    return Predictor(find=KICK, top=99)


def best(prediction, phrase=KICK, number=0):
    own = (one for one in prediction.interactions if (one.phrase, one.person) == (phrase, number))
    return next(own)


def test_a_phrase_asked_alone_passes_only_who_does_it(ask):
    found = ask(paint(THROWS, KICKS, balls=[ball(0), ball(1)]))
    assert passing(found) == {(1, KICK)}
    assert (best(found, number=1).human_box, best(found, number=1).object_box) == (
        person(1),
        ball(1),
    )


@pytest.mark.parametrize("other", ["boot a ball", "kicking the ball", "smoking", "throw ball"])
def test_another_phrase_takes_nothing_away(ask, other):
    image = paint(painted.KICKS_AND_SMOKES, balls=[ball(0)])
    together = ask(image, find=[other, KICK])
    for phrase in KICK, other:
        alone = best(ask(image, find=phrase), phrase).score
        assert best(together, phrase).score == pytest.approx(alone, rel=1e-4)
    assert passing(together) == {(0, KICK), (0, other)} - {(0, "throw ball")}


@pytest.mark.parametrize(("score", "within"), [(0.3, 0), (0.55, 0.02)])
def test_a_doubtful_person_does_not_change_a_clear_answer(ask, score, within):
    image, boxes = paint(KICKS), [("person", person(0)), ("sports_ball", ball(0))]
    beside = ask(image, [*boxes, ("person", (80, 0, 200, 140), score)])
    assert best(beside).score == pytest.approx(best(ask(image, boxes)).score, abs=within)
    assert passing(beside) == {(0, KICK)}


@pytest.mark.parametrize(("look", "phrase"), [(KICKS, KICK), (SMOKES, "smoking")])
def test_two_people_who_both_do_it_each_keep_their_score(ask, look, phrase):
    alone = best(ask(paint(look, balls=[ball(0)]), find=phrase), phrase).score
    both = ask(paint(look, look, balls=[ball(0), ball(1)]), find=phrase)
    for number in 0, 1:  # a score is shared among the balls
        total = sum(own.score for own in both.interactions if own.person == number)
        assert alone > 0.5 and total == pytest.approx(alone, abs=0.02)
        assert best(both, phrase, number).object_box == (ball(number) if look == KICKS else None)


def test_a_sure_view_answers_without_the_missed_object(ask):
    (answer,) = ask(paint(IDLE, KICKS)).interactions
    assert (answer.person, answer.object, answer.object_box) == (1, "sports_ball", None)
    assert answer.score > ask.threshold
    assert ask(paint(IDLE)).reason == "a person was found, but no sports_ball"


def test_an_action_needs_no_object(ask):
    found = ask(paint(KICKS, SMOKES, balls=[ball(0)]), find="is smoking")
    assert passing(found) == {(1, "is smoking")}
    listed = [(own.verb, own.object, own.object_box, own.human_box) for own in found.interactions]
    assert listed == [("smoke", "", None, person(1)), ("smoke", "", None, person(0))]


def test_each_person_and_object_is_given_once_with_the_phrase_as_typed(ask):
    boxes = [("person", person(0)), ("sports_ball", ball(0)), ("person", person(1))]
    again = [(name, np.add(box, 1), 0.9) for name, box in boxes]
    typed = "A man Kicking the ball"
    found = ask(paint(KICKS, IDLE), boxes + again, find=[typed, typed]).interactions
    listed = [(own.phrase, own.person, own.human_box, own.object_box) for own in found]
    assert listed == [(typed, number, person(number), ball(0)) for number in (0, 1)]


def test_contact_does_not_reward_no_interaction():
    model = Predictor(find=[KICK, "no_interaction sports_ball"]).model
    pipeline, photographs = Pipeline(model), [Photograph.of(paint(IDLE, balls=[ball(0), ball(1)]))]
    triplets = pipeline.judged(photographs, dict(enumerate(pipeline.scenes(photographs))))
    (near, far), idle = (contact(triplets)[triplets.classes == index] for index in (0, 1))
    assert near > far + 1 and idle[0] == idle[1]


def test_owlvit_runs_only_where_a_view_makes_the_phrase_plausible(owlvit_folder, calls):
    proposed, ask = calls(ProposeBoxes), Predictor(open_detector=owlvit_folder, find=KICK)
    images = [paint(), paint(KICKS), paint(IDLE, painted.PLAYS)]
    found = ask(images, find=[KICK, "play tuba"])
    assert proposed == [found[2].photograph] and passing(found[2]) == {(1, "play tuba")}
    ask(images, find="hold tuba")  # which a view may not show
    assert len(proposed) == 2


def test_a_saved_model_keeps_its_own_weights(ask, tmp_path, monkeypatch):
    image = paint(THROWS, KICKS, balls=[ball(0)])
    expected = ask(image).interactions
    cli.main(["export", "--find", "kick sports_ball", f"--output={tmp_path / 'model'}"])
    retuned = json.loads(shipped.SCORER.read_text())
    retuned["with_views"]["bias"] -= 2
    (tmp_path / "scorer.json").write_text(json.dumps(retuned))
    monkeypatch.setattr(shipped, "SCORER", tmp_path / "scorer.json")
    assert Predictor(find=KICK)(image).interactions != expected
    saved = Predictor(tmp_path / "model", find=KICK)
    assert saved(image).interactions == expected and saved.threshold == ask.threshold


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """One with boxes, in which some balls are missed, and one of folders."""
    folder = tmp_path_factory.mktemp("fit")
    lines = ["image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2"]
    for index in range(12):
        look, verb = ((KICKS, "kick"), (THROWS, "throw"))[index % 2]
        balls = [ball(0), ball(1)] * (index > 1)
        paint(look, IDLE, balls=balls, path=folder / f"boxed/images/{index}.png")
        lines.append(
            ",".join(map(str, [f"{index}.png", verb, "sports_ball", *person(0), *ball(0)]))
        )
        look, phrase = ((KICKS, KICK), (SMOKES, "smoking"))[index % 2]
        paint(IDLE, look, balls=balls, path=folder / f"folders/{phrase}/{index}.png")
    (folder / "boxed/labels.csv").write_text("\n".join(lines))
    return [str(folder / name) for name in ("boxed", "folders")]


def test_fit_writes_every_weight_and_they_answer_rightly(sources, tmp_path, monkeypatch):
    cli.main(["fit", *sources, f"--output={tmp_path / 'scorer.json'}"])
    before, fitted = (json.loads(p.read_text()) for p in (shipped.SCORER, tmp_path / "scorer.json"))
    for name, own in before.items():
        assert fitted[name].keys() == own.keys()
    monkeypatch.setattr(shipped, "SCORER", tmp_path / "scorer.json")
    found = Predictor(find=[KICK, "smoking"])(paint(KICKS, SMOKES, balls=[ball(0), ball(1)]))
    assert passing(found) == {(0, KICK), (1, "smoking")} and best(found).object_box == ball(0)
    with pytest.raises(SystemExit, match="no dataset has boxes"):
        cli.main(["fit", sources[1], f"--output={tmp_path / 'other.json'}"])


@pytest.mark.parametrize("source", [0, 1])
def test_the_fits_gradient_agrees_with_finite_differences(sources, source):
    dataset = prepare(sources[source])
    pipeline = Pipeline(built_in_model(dataset.vocabulary))
    (sample,) = scorer_fit.samples_of(pipeline, Split(dataset, "train", "test"))
    weights = np.random.default_rng(0).normal(0, 0.02, len(sample.names))
    differences = [
        (scorer_fit._loss(sample, weights + step)[0] - scorer_fit._loss(sample, weights - step)[0])
        / 2e-3
        for step in 1e-3 * np.eye(len(weights))
    ]
    np.testing.assert_allclose(scorer_fit._loss(sample, weights)[1], differences, 0.01, 0.02)
