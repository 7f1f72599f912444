"""Sorts a model's mistakes into kinds, and prices each kind in mAP by mending it alone.

After TIDE (Bolya et al., ECCV 2020), with its kinds recast for pairs.
"""

from __future__ import annotations

import dataclasses
import enum
from typing import TYPE_CHECKING

import numpy as np

from rbpasta_jax.evaluation.matching import Ranking, rank
from rbpasta_jax.evaluation.overlaps import best_of_each, is_given, overlaps
from rbpasta_jax.evaluation.precision import average_precision
from rbpasta_jax.evaluation.protocols import PROTOCOLS, Protocol
from tfds_hicodet.vocabulary import NO_OBJECT

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    from rbpasta_jax.evaluation.predictions import Predictions
    from rbpasta_jax.evaluation.truth import Truth

NEAR = 0.1  # TIDE's bound between a poor box and background


class Kind(enum.IntEnum):
    HIT = 0
    MISSED_PERSON = 1
    MISSED_OBJECT = 2
    POOR_BOX = 3
    WRONG_PAIR = 4
    WRONG_VERB = 5
    DUPLICATE = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


MISTAKES = tuple(Kind)[1:]
UNRANKED = -1  # the kind of a row that is not counted, or that the protocol leaves out


@dataclasses.dataclass(frozen=True, eq=False)
class Mistakes:
    predictions: Predictions
    truth: Truth
    protocol: Protocol
    ranking: Ranking
    row_kinds: Int[np.ndarray, " rows"]
    row_pairs: Int[np.ndarray, " rows"]  # the annotated pair that a row is about, or -1
    pair_kinds: Int[np.ndarray, " pairs"]
    # The best row on a pair's boxes that has its verb or a wrong one, or -1. A pair may have
    # several true verbs, and they do not count against each other.
    pair_answers: Int[np.ndarray, " pairs"]

    def mended_ap(self, kind: Kind) -> Float[np.ndarray, " classes"]:
        """Each class's AP without this kind of mistake. NaN for a class without test pairs.

        The kind's rows go, but for the best one about each pair that it lost, which becomes a hit.
        A lost pair that has no such row stops counting.
        """
        truth, scores, count = self.truth, self.predictions.scores, len(self.ranking.starts) - 1
        rows = np.flatnonzero((self.row_kinds == kind) & (self.row_pairs >= 0))
        rows = rows[self.pair_kinds[self.row_pairs[rows]] == kind]
        rows = rows[best_of_each(self.row_pairs[rows], scores[rows])]
        gainers = truth.classes[self.row_pairs[rows]]
        positives = np.bincount(np.r_[truth.classes[self.pair_kinds != kind], gainers], None, count)
        # A class with nothing left to find owes its whole loss to this kind.
        result = np.where(np.bincount(truth.classes, None, count), 100.0, np.nan)
        for index in np.flatnonzero(positives):
            span = slice(*self.ranking.starts[index : index + 2])
            kept = self.row_kinds[self.ranking.rows[span]] != kind
            places = (-scores[self.ranking.rows[span][kept]]).searchsorted(
                -scores[rows[gainers == index]]
            )
            hits = np.insert(self.ranking.hits[span][kept], places, True)
            result[index] = average_precision(
                hits, positives[index], self.protocol.recall_thresholds
            )
        return result


def find_mistakes(predictions: Predictions, truth: Truth, protocol: str = "official") -> Mistakes:
    predictions.check(len(truth.image_names), len(truth.vocabulary.classes))
    rules, scores = PROTOCOLS[protocol], predictions.scores
    ranking, enough = rank(predictions, truth, rules), rules.least_overlap
    kinds, about = np.full(len(scores), UNRANKED, np.int8), np.full(len(scores), -1, np.int32)
    kinds[ranking.rows] = np.where(ranking.hits, Kind.HIT, Kind.WRONG_PAIR)
    # Whether some row, and which row's own box, is on an annotated person or object.
    pair_found = np.zeros((2, len(truth.classes)), bool)
    row_sound = np.zeros((2, len(scores)), bool)
    near = []
    for met in overlaps(predictions, truth):
        ranked = kinds[met.rows] != UNRANKED
        for side, overlap in enumerate((met.human, met.object)):
            on = ranked & (overlap >= enough)
            pair_found[side, met.pairs[on]] = row_sound[side, met.rows[on]] = True
        overlap = np.minimum(met.human, met.object)
        same = predictions.classes[met.rows] == truth.classes[met.pairs]
        kept = np.flatnonzero(ranked & (overlap >= np.where(same, NEAR, enough)))
        near.append((met.rows[kept], met.pairs[kept], overlap[kept], same[kept]))
    rows, pairs, overlap, same = map(np.concatenate, zip(*near, strict=True))
    matches, taken = overlap >= enough, ranking.pair_hits >= 0
    about[ranking.pair_hits[taken]] = np.flatnonzero(taken)

    def assign(chosen: np.ndarray, merit: np.ndarray, kind: Kind) -> None:
        best = np.flatnonzero(chosen)[best_of_each(rows[chosen], merit[chosen])]
        kinds[rows[best]], about[rows[best]] = kind, pairs[best]

    merit = overlap + ~taken[pairs]  # a row is about a pair that still needs it, if there is one
    for chosen, kind in (
        (matches & same & taken[pairs], Kind.DUPLICATE),
        (matches & same, Kind.POOR_BOX),  # by the protocol's own measure of overlap
        (matches, Kind.WRONG_VERB),
        # Sound boxes that graze a neighbour's pair are a wrong pair, and no poor box.
        (same & ~(row_sound[0, rows] & row_sound[1, rows]), Kind.POOR_BOX),
    ):
        assign(chosen & (kinds[rows] == Kind.WRONG_PAIR), merit, kind)

    # Later lines win. Without its object a person is in no row, so the object takes the blame.
    pair_kinds = np.where(pair_found[0], Kind.WRONG_PAIR, Kind.MISSED_PERSON).astype(np.int8)
    pair_kinds[~pair_found[1]] = Kind.MISSED_OBJECT
    lone = np.array([thing == NO_OBJECT for _, thing in truth.vocabulary.class_names])
    pair_kinds[lone[truth.classes]] = Kind.WRONG_VERB  # there is no object to miss or to mix up
    pair_kinds[~is_given(truth.object_boxes) & ~pair_found[0]] = Kind.MISSED_PERSON
    pair_kinds[pairs[matches]] = Kind.WRONG_VERB
    pair_kinds[about[kinds == Kind.POOR_BOX]] = Kind.POOR_BOX
    pair_kinds[about[kinds == Kind.WRONG_VERB]] = Kind.WRONG_VERB
    pair_kinds[pairs[matches & same]] = Kind.POOR_BOX  # its row was closer to another pair
    pair_kinds[taken] = Kind.HIT

    answers = np.full(len(truth.classes), -1)
    rivals = np.flatnonzero(matches & (same | (kinds[rows] == Kind.WRONG_VERB)))
    rivals = rivals[np.argsort(same[rivals], kind="stable")]  # a tie is not a right answer
    best = rivals[best_of_each(pairs[rivals], scores[rows[rivals]])]
    answers[pairs[best]] = rows[best]
    return Mistakes(predictions, truth, rules, ranking, kinds, about, pair_kinds, answers)
