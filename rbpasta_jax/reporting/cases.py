"""Chooses what a report shows in pictures: most of it for the worst classes."""

import enum
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rbpasta_jax.evaluation.diagnosis import Diagnosis
from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind
from rbpasta_jax.evaluation.overlaps import best_of_each
from tfds_hicodet.boxes import area
from tfds_hicodet.vocabulary import NO_INTERACTION

MOST_CASES, MOST_OF_A_CLASS = 240, 24
LOW_SCORE = "low score"  # why a label is missed whose hit is under the threshold
KINDS = (*(kind.label for kind in MISTAKES), LOW_SCORE)
_WORST, _OF_A_WORST_CLASS = 10, 6
_LEAST_OF_A_KIND, _RIGHT_OF_A_CLASS = 3, 2


class Outcome(enum.IntEnum):
    MISSED = 0
    FALSE_ALARM = 1
    RANKED_TOO_HIGH = 2  # wrong and under the threshold, but it costs AP
    FOUND = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Case(NamedTuple):
    class_id: int
    image: int
    outcome: Outcome
    kind: Kind
    row: int  # the prediction, or -1. That of a missed label may have another verb.
    pair: int  # the label, or -1

    @property
    def kind_label(self) -> str:
        if self.kind == Kind.HIT:
            return LOW_SCORE if self.outcome == Outcome.MISSED else ""
        return self.kind.label


def choose_cases(diagnosis: Diagnosis) -> list[Case]:
    """Class by class, from the lowest AP. The worst are served first, and then all take turns."""
    queues, classes = _queues(diagnosis), diagnosis.mistakes.truth.classes
    # The lowest APs are often those of classes with one label, so many misses count as bad too.
    misses = np.bincount(classes[diagnosis.missed], minlength=len(diagnosis.ap))
    most_missed = sorted(queues, key=lambda queue: -misses[queue[0].class_id])
    worst = [q[:_OF_A_WORST_CLASS] for order in (queues, most_missed) for q in order[:_WORST]]
    in_turn = list(_in_turn(queues))
    kinds = [[c for c in in_turn if c.kind_label == kind][:_LEAST_OF_A_KIND] for kind in KINDS]
    chosen = {*list(dict.fromkeys(itertools.chain(*worst, *kinds, in_turn)))[:MOST_CASES]}
    return [case for queue in queues for case in queue if case in chosen]


def _queues(diagnosis: Diagnosis) -> list[list[Case]]:
    """Each class's cases, one from a photograph. Its kinds of mistake take turns."""
    table, names = _candidates(diagnosis), diagnosis.mistakes.truth.vocabulary.class_names
    starts = table[:, 0].searchsorted(np.arange(len(names) + 1))
    queues = []
    for index in np.lexsort((-diagnosis.test_pairs, diagnosis.ap)):  # NaN comes last
        own = table[starts[index] : starts[index + 1]]
        if not len(own) or names[index][0] == NO_INTERACTION:
            continue
        groups = np.split(own, np.flatnonzero(np.diff(own[:, 2:4], axis=0).any(1)) + 1)
        groups.sort(key=lambda group: (group[0, 2] == Outcome.RANKED_TOO_HIGH, -len(group)))
        cases = [list(_cases(group)) for group in groups]
        right = [case for group in cases for case in group if case.outcome == Outcome.FOUND]
        wrong = _in_turn(group for group in cases if group[0].outcome != Outcome.FOUND)
        by_image: dict[int, Case] = {}
        for case in itertools.islice(wrong, 4 * MOST_OF_A_CLASS):
            if len(by_image) < MOST_OF_A_CLASS - _RIGHT_OF_A_CLASS:
                by_image.setdefault(case.image, case)
        right = [case for case in right if case.image not in by_image][:_RIGHT_OF_A_CLASS]
        queues.append([*by_image.values(), *right])
    return queues


def _cases(group: Int[np.ndarray, "cases 6"]) -> Iterator[Case]:
    firsts = np.sort(np.unique(group[:, 1], return_index=True)[1])  # of each photograph
    for class_id, image, outcome, kind, row, pair in group[firsts[:MOST_OF_A_CLASS]].tolist():
        yield Case(class_id, image, Outcome(outcome), Kind(kind), row, pair)


def _candidates(diagnosis: Diagnosis) -> Int[np.ndarray, "cases 6"]:
    """The fields of `Case`, sorted by class, outcome and kind, with the most telling first."""
    mistakes, truth = diagnosis.mistakes, diagnosis.mistakes.truth
    ranking, predictions = mistakes.ranking, mistakes.predictions

    # A missed label is shown with the best prediction that explains it, if there is one.
    rows = np.flatnonzero(mistakes.row_pairs >= 0)
    rows = rows[mistakes.row_kinds[rows] == mistakes.pair_kinds[mistakes.row_pairs[rows]]]
    rows = rows[best_of_each(mistakes.row_pairs[rows], predictions.scores[rows])]
    nearest, pairs = np.full(len(truth.classes), -1), np.flatnonzero(diagnosis.missed)
    nearest[mistakes.row_pairs[rows]] = rows
    outcomes = np.full(len(truth.classes), Outcome.MISSED)
    fields = truth.classes, truth.images, outcomes, mistakes.pair_kinds, nearest
    missed = np.column_stack([*(field[pairs] for field in fields), pairs])
    sizes = np.nan_to_num(area(truth.human_boxes[pairs]))  # a large person is easy to judge

    classes, reaches = predictions.classes[ranking.rows], diagnosis.reaches[ranking.rows]
    high = np.arange(len(classes)) - ranking.starts[classes] < diagnosis.test_pairs[classes]
    shown = reaches | (high & ~ranking.hits)
    outcomes = np.where(reaches[shown], Outcome.FALSE_ALARM, Outcome.RANKED_TOO_HIGH)
    outcomes[ranking.hits[shown]] = Outcome.FOUND
    rows = ranking.rows[shown]
    places = classes[shown], predictions.images[rows]
    kinds, about = mistakes.row_kinds[rows], mistakes.row_pairs[rows]
    table = np.concatenate([missed, np.column_stack([*places, outcomes, kinds, rows, about])])
    merit = np.concatenate([sizes, predictions.scores[rows]])
    return table[np.lexsort((-merit, table[:, 3], table[:, 2], table[:, 0]))]


def _in_turn(groups: Iterable[list[Case]]) -> Iterator[Case]:
    return (case for turn in itertools.zip_longest(*groups) for case in turn if case)
