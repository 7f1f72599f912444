import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbpasta_jax.evaluation import overlaps
from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mean_ap import evaluate
from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind, find_mistakes
from rbpasta_jax.evaluation.protocols import PROTOCOLS
from rbpasta_jax.reporting.cases import MOST_CASES, Outcome, choose_cases
from rbpasta_jax.reporting.gallery import gallery_of
from rbpasta_jax.reporting.summary import facts_text, main_facts
from rbpasta_jax.stages.photograph import Photograph
from tfds_hicodet.vocabulary import Vocabulary

GREY = Photograph.of(np.full((6, 300, 3), 128, np.uint8))
HOLD, PLAY, SIT = range(3)
ANN, BOB = (0, 0, 40, 100), (200, 0, 240, 100)
HERS, HIS = (30, 40, 70, 60), (230, 40, 270, 60)
NO_BOX = (np.nan,) * 4
OFF = (52, 40, 92, 60)  # overlaps HERS by 0.29
PAIRS = [(0, PLAY, ANN, HERS), (0, PLAY, BOB, HIS)]
FOUND, ALSO = (0, PLAY, 0.8, BOB, HIS), (0, PLAY, 0.6, ANN, HERS)
# The rows beside FOUND, the kinds that they should get, and that of Ann's pair.
PLANTED = {
    Kind.MISSED_PERSON: ([(0, PLAY, 0.1, BOB, HERS)], [Kind.WRONG_PAIR], Kind.MISSED_PERSON),
    Kind.MISSED_OBJECT: ([(0, SIT, 0.1, ANN, HERS)], [Kind.WRONG_PAIR], Kind.MISSED_OBJECT),
    Kind.POOR_BOX: ([(0, PLAY, 0.9, ANN, OFF)], [Kind.POOR_BOX], Kind.POOR_BOX),
    Kind.WRONG_PAIR: (
        [(0, PLAY, 0.9, ANN, HIS), (0, PLAY, 0.9, BOB, HERS)],
        [Kind.WRONG_PAIR] * 2,
        Kind.WRONG_PAIR,
    ),
    Kind.WRONG_VERB: ([(0, HOLD, 0.9, ANN, HERS)], [Kind.WRONG_VERB], Kind.WRONG_VERB),
    Kind.DUPLICATE: ([(0, PLAY, 0.7, BOB, HIS), ALSO], [Kind.DUPLICATE, Kind.HIT], Kind.HIT),
}


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_planted_mistake_is_found_in_its_place_and_costs_all_that_is_lost(split, kind):
    rows, row_kinds, pair_kind = PLANTED[kind]
    predictions, truth = split(PAIRS, [FOUND, *rows])
    mistakes = find_mistakes(predictions, truth)
    assert mistakes.row_kinds.tolist() == [Kind.HIT, *row_kinds]
    assert mistakes.pair_kinds.tolist() == [pair_kind, Kind.HIT]
    lost = 100 - evaluate(predictions, truth)["default"]["full"]
    assert lost > 10
    expected = {other.name.lower(): lost * (other == kind) for other in MISTAKES}
    assert Diagnosis(mistakes, 0.5).summary()["lost_map"] == pytest.approx(expected)


def test_a_mended_box_becomes_a_hit_at_its_own_rank_and_only_once(split):
    poor = [(0, PLAY, score, ANN, OFF) for score in (0.3, 0.2)]
    mistakes = find_mistakes(*split(PAIRS, [FOUND, (1, PLAY, 0.5, ANN, HIS), *poor]))
    assert mistakes.mended_ap(Kind.POOR_BOX)[PLAY] == pytest.approx(100 * (6 + 5 * 2 / 3) / 11)


def test_a_neighbours_object_is_a_wrong_pair_and_no_poor_box(split):
    pairs = [(0, PLAY, ANN, HERS), (0, PLAY, BOB, OFF)]
    assert find_mistakes(*split(pairs, [(0, PLAY, 1, ANN, OFF)])).row_kinds == [Kind.WRONG_PAIR]


def test_a_high_map_does_not_hide_holders_who_are_called_players(split):
    pairs = [(i, PLAY if i < 30 else HOLD, ANN, HERS) for i in range(38)]
    rows = [(i, PLAY, 0.9 if i < 30 else 0.6, ANN, HERS) for i in range(38)]
    rows += [(i, HOLD, 0.1 if i < 30 else 0.4 if i < 36 else 0.7, ANN, HERS) for i in range(38)]
    predictions, truth = split(pairs, rows)
    metrics = evaluate(predictions, truth)
    assert metrics["default"]["full"] == 100
    metrics["mistakes"] = Diagnosis(find_mistakes(predictions, truth), 0.5).summary()
    threshold, verbs = main_facts(metrics)
    assert verbs.startswith('It calls 6 of 8 "hold" labels "play".')
    assert "right for 84%" in verbs and "commonest verb gets 79%" in verbs
    assert "find 32 of the 38 test labels and miss 6. Of those 40 predictions, 80%" in threshold
    plain = facts_text(metrics)
    assert facts_text(metrics | {"untrained": metrics, "verdict": None}) == plain
    assert facts_text(metrics | {"verdict": {"text": "It helped."}}) == f"It helped.\n\n{plain}"


def test_two_true_verbs_of_a_pair_are_no_confusion(split):
    pairs = [(0, HOLD, ANN, HERS), (0, PLAY, ANN, HERS), (1, HOLD, ANN, HERS), (2, SIT, ANN, HERS)]
    rows = [(i, verb, 0.5 + verb / 4, ANN, HERS) for i in (0, 1) for verb in (HOLD, PLAY)]
    diagnosis = Diagnosis(find_mistakes(*split(pairs, rows)), 0.5)
    assert diagnosis.confusion.tolist() == [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    assert diagnosis.right_by_guessing.tolist() == [2, 1, 0]


def test_labels_without_an_object_are_never_lost_to_one(split):
    vocabulary = Vocabulary(("run", "walk"), ("", "guitar", "person"), ((0, 0), (1, 0)))
    pairs = [(0, 0, ANN, NO_BOX), (0, 0, BOB, NO_BOX), (1, 0, NO_BOX, NO_BOX)]
    mistakes = find_mistakes(*split(pairs, [(0, 1, 0.9, ANN, NO_BOX)], vocabulary))
    assert mistakes.row_kinds.tolist() == [Kind.WRONG_VERB]
    assert mistakes.pair_kinds.tolist() == [Kind.WRONG_VERB, *[Kind.MISSED_PERSON] * 2]


def test_a_class_with_many_misses_gets_pictures_among_hundreds_with_one_label(split):
    count = MOST_CASES + 60
    verbs, classes = tuple(map(str, range(count))), tuple((verb, 1) for verb in range(count))
    pairs = [(i, i, ANN, HERS) for i in range(1, count)] + [(i, 0, BOB, HIS) for i in range(15)]
    rows = [(i, 0, 0.1, BOB, HIS) for i in range(15)]  # an AP of 100, and nothing to see
    mistakes = find_mistakes(*split(pairs, rows, Vocabulary(verbs, ("a", "b", "person"), classes)))
    cases = choose_cases(Diagnosis(mistakes, 0.5))
    assert len(cases) == MOST_CASES
    own = [(case.outcome, case.kind_label) for case in cases if case.class_id == 0]
    assert own == [(Outcome.MISSED, "low score")] * 6


boxes = st.sampled_from([ANN, BOB, HERS, OFF, (0, 0, 40, 60), (30, 40, 70, 80)])
ids, things = st.integers(0, 2), boxes | st.just(NO_BOX)
labels = st.tuples(ids, ids, boxes, things) | st.tuples(ids, ids, *[st.just(NO_BOX)] * 2)


@given(
    st.lists(st.tuples(ids, ids, boxes, boxes), min_size=1, max_size=10)
    | st.lists(labels, min_size=1, max_size=10),
    st.lists(st.tuples(ids, ids, st.sampled_from([-2, 0.25, 0.5, 3]), boxes, things), max_size=40),
    st.sampled_from(list(PROTOCOLS)),
)
def test_it_agrees_with_the_evaluator_and_mending_never_hurts(split, pairs, rows, protocol):
    copies = [(*p[:2], 0.4, ANN if p[2] is NO_BOX else p[2], p[3]) for p in pairs[::2]]
    predictions, truth = split(pairs, rows + copies)
    classes = evaluate(predictions, truth, protocol=protocol)["classes"]
    ap = np.array([row["ap_default"] for row in classes], float)
    mistakes = find_mistakes(predictions, truth, protocol)
    for kind in MISTAKES:
        mended = mistakes.mended_ap(kind)
        assert (np.isnan(mended) == np.isnan(ap)).all() and not (mended < ap - 1e-9).any()
        if kind not in mistakes.row_kinds and kind not in mistakes.pair_kinds:
            np.testing.assert_allclose(mended, ap)
    hits, diagnosis = mistakes.row_kinds == Kind.HIT, Diagnosis(mistakes, 0.5)
    assert diagnosis.confusion.sum() == len(pairs)
    assert diagnosis.summary()["at_threshold"]["hits"] == (predictions.scores[hits] >= 0.5).sum()
    assert hits.sum() == (mistakes.pair_kinds == Kind.HIT).sum()
    counts = diagnosis.summary()["at_threshold"]
    false_alarms, missed = np.sum([diagnosis.tally(kind) for kind in Kind], axis=0)
    assert false_alarms == counts["predictions"] - counts["hits"]
    assert missed == len(pairs) - counts["hits"]
    cases = choose_cases(diagnosis)
    assert len({(case.class_id, case.image) for case in cases}) == len(cases)
    assert {case.class_id for case in cases} >= {*truth.classes.tolist()}
    pictures = gallery_of(diagnosis, lambda _: GREY)["pictures"]
    assert sum(len(one["cases"]) for one in pictures if one["jpeg"]) == len(cases)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlaps, "_MEETINGS_AT_ONCE", 3)
        in_blocks = find_mistakes(predictions, truth, protocol)
    assert (in_blocks.row_kinds == mistakes.row_kinds).all()
    assert (in_blocks.pair_kinds == mistakes.pair_kinds).all()
