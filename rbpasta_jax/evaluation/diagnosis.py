"""What one mAP hides: where the rest was lost, which verbs are confused, what a cut-off gives."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from rbpasta_jax.evaluation.mistakes import MISTAKES, Kind, Mistakes
from rbpasta_jax.evaluation.overlaps import overlaps
from rbpasta_jax.evaluation.precision import average_precision

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_CUT_OFFS = 41


@dataclasses.dataclass(frozen=True, eq=False)
class Diagnosis:
    mistakes: Mistakes
    threshold: float

    @functools.cached_property
    def test_pairs(self) -> Int[np.ndarray, " classes"]:
        truth = self.mistakes.truth
        return np.bincount(truth.classes, minlength=len(truth.vocabulary.classes))

    @functools.cached_property
    def ap(self) -> Float[np.ndarray, " classes"]:
        """NaN for a class without test pairs."""
        ranking, recalls = self.mistakes.ranking, self.mistakes.protocol.recall_thresholds
        by_class = zip(np.split(ranking.hits, ranking.starts[1:-1]), self.test_pairs, strict=True)
        return np.array([average_precision(h, n, recalls) if n else np.nan for h, n in by_class])

    @functools.cached_property
    def lost(self) -> Float[np.ndarray, "kinds classes"]:
        """The AP that mending each of `MISTAKES` alone would add."""
        return np.nan_to_num([self.mistakes.mended_ap(kind) - self.ap for kind in MISTAKES]).clip(0)

    @functools.cached_property
    def reaches(self) -> Bool[np.ndarray, " rows"]:
        """Whether a row scores the threshold or more."""
        return self.mistakes.predictions.scores.astype(float) >= self.threshold

    @functools.cached_property
    def missed(self) -> Bool[np.ndarray, " pairs"]:
        """At the threshold: mAP counts a hit with a low score, but a user never sees it."""
        return ~np.append(self.reaches, False)[self.mistakes.ranking.pair_hits]

    @functools.cached_property
    def confusion(self) -> Int[np.ndarray, "verbs verbs+1"]:
        """Annotated verbs against the best-scored ones. The last column is pairs without a row."""
        truth, answers = self.mistakes.truth, self.mistakes.pair_answers
        verbs, count = np.array(truth.vocabulary.classes)[:, 0], len(truth.vocabulary.verbs)
        called = np.full(len(answers), count)
        called[answers >= 0] = verbs[self.mistakes.predictions.classes[answers[answers >= 0]]]
        matrix = np.zeros((count, count + 1), np.int32)
        np.add.at(matrix, (verbs[truth.classes], called), 1)
        return matrix

    @functools.cached_property
    def right_by_guessing(self) -> Int[np.ndarray, " verbs"]:
        """The diagonal of `confusion`, had each object's commoner verbs always scored higher."""
        truth = self.mistakes.truth
        verbs, objects = np.array(truth.vocabulary.classes).T
        order = np.lexsort((-self.test_pairs, objects))
        places = np.empty_like(order)
        places[order] = np.arange(len(order)) - objects[order].searchsorted(objects[order])
        own = places[truth.classes]
        right: Bool[np.ndarray, " pairs"] = own == 0
        for met in overlaps(truth, truth):  # right too if every commoner verb is true of the pair
            on = np.minimum(met.human, met.object) >= self.mistakes.protocol.least_overlap
            on &= own[met.pairs] < own[met.rows]
            distinct = np.unique(met.rows[on] * len(order) + own[met.pairs[on]])
            pairs, commoner = np.unique(distinct // len(order), return_counts=True)
            right[pairs] = commoner == own[pairs]
        right &= self.mistakes.pair_answers >= 0
        return np.bincount(verbs[truth.classes[right]], minlength=len(truth.vocabulary.verbs))

    @functools.cached_property
    def cut_offs(self) -> Float[np.ndarray, " cut_offs"]:
        """From 0 to 1, or as far as the scores go beyond. The threshold is one of them."""
        scores = self.mistakes.predictions.scores
        even = np.linspace(float(scores.min(initial=0)), float(scores.max(initial=1)), _CUT_OFFS)
        return np.union1d(even[~np.isclose(even, self.threshold)], self.threshold)

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, "2 classes cut_offs"]:
        """How many rows score each cut-off or more, and how many of those are hits."""
        ranking, scores = self.mistakes.ranking, self.mistakes.predictions.scores
        by_class = np.split(-scores[ranking.rows], ranking.starts[1:-1])
        kept = np.array([own.searchsorted(-self.cut_offs, "right") for own in by_class])
        hits, firsts = np.r_[0, ranking.hits.cumsum()], ranking.starts[:-1, None]
        return np.stack([kept, hits[firsts + kept] - hits[firsts]])

    def summary(self) -> dict[str, Any]:
        """The `mistakes` of metrics.json."""
        found, names = self.confusion[:, :-1], self.mistakes.truth.vocabulary.verbs
        wrong, totals = found - np.diag(found.diagonal()), found.sum(1)
        # Count times share: 6 of 8 matters more than 10 of 100, and than 1 of 1.
        weight = wrong * (wrong / np.maximum(totals, 1)[:, None])
        verb, called = np.unravel_index(weight.argmax(), weight.shape)
        confused = {
            "verb": names[verb],
            "called": names[called],
            "pairs": int(wrong[verb, called]),
            "of": int(totals[verb]),
        }
        kept, hits = self.counts[..., self.cut_offs.searchsorted(self.threshold)].sum(1).tolist()
        lost = self.lost.sum(1) / max(np.count_nonzero(self.test_pairs), 1)
        return {
            "lost_map": dict(zip((k.name.lower() for k in MISTAKES), lost.tolist(), strict=True)),
            "verbs": {
                "found": int(totals.sum()),
                "right": int(found.trace()),
                "right_by_guessing": int(self.right_by_guessing.sum()),
                "most_confused": confused if wrong.any() else None,
            },
            "at_threshold": {"threshold": self.threshold, "predictions": kept, "hits": hits},
        }

    def tally(self, kind: Kind) -> tuple[int, int]:
        """The kind's false alarms and missed pairs. Those of `HIT` were found with a low score."""
        rows = self.mistakes.row_kinds[self.reaches] == kind
        pairs = self.mistakes.pair_kinds[self.missed] == kind
        return 0 if kind == Kind.HIT else int(rows.sum()), int(pairs.sum())
