"""From a photograph's scored triplets to the answers that a user reads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from rbpasta_jax.answers.interactions import Box, Interaction
from rbpasta_jax.scoring.triplets import Triplets
from tfds_hicodet import hico
from tfds_hicodet.body import PARTS
from tfds_hicodet.vocabulary import NO_OBJECT

Asked = Mapping[int, Sequence[str]]  # the phrases, as they were typed, that name each class


def best_answers(
    triplets: Triplets, asked: Asked, threshold: float, top: int
) -> Iterator[tuple[int, Interaction]]:
    """With the image of each. One without its object's box stands in where none with it passes."""
    model, people, wanted = triplets.model, triplets.people, np.array(list(asked))
    totals, owners = triplets.totals(), triplets.candidates.people[triplets.pairs]
    scores, is_asked = model.probabilities(totals), np.isin(triplets.classes, wanted)
    does = np.zeros((len(people.images), len(model.vocabulary.classes)), np.float32)
    is_listed = np.zeros_like(does, bool)
    if triplets.judged and model.has_views:
        does = model.probabilities(triplets.does(totals))
        has_no_object = [thing == NO_OBJECT for _, thing in model.vocabulary.class_names]
        is_listed[:, wanted] = ((does >= threshold) | has_no_object)[:, wanted]
        is_listed[owners[scores >= threshold], triplets.classes[scores >= threshold]] = False
    for image in triplets.scenes:
        rows = np.flatnonzero((people.images == image)[owners] & is_asked)
        for row in rows[np.argsort(-scores[rows], kind="stable")[:top]]:
            cell, pair = (owners[row], triplets.classes[row]), triplets.pairs[row]
            for phrase in asked[cell[1]]:
                yield image, _describe(triplets, *cell, pair, scores[row], phrase)
        cells = np.argwhere(is_listed & (people.images == image)[:, None])
        for person, index in cells[np.argsort(-does[tuple(cells.T)], kind="stable")[:top]]:
            for phrase in asked[index]:
                yield image, _describe(triplets, person, index, None, does[person, index], phrase)


def _describe(
    triplets: Triplets, person: int, index: int, pair: int | None, score: float, phrase: str
) -> Interaction:
    people, vocabulary = triplets.people, triplets.model.vocabulary
    scene, number = triplets.scenes[people.images[person]], int(people.numbers[person])
    verb, thing = vocabulary.classes[index]

    def box(corners: Float[np.ndarray, " 4"]) -> Box:
        x1, y1, x2, y2 = corners.astype(float).clip(0, np.tile(scene.size, 2)).round(2).tolist()
        return x1, y1, x2, y2

    placed = np.flatnonzero(scene.parts.placed[number])
    return Interaction(
        verb=vocabulary.verbs[verb],
        object=vocabulary.objects[thing],
        score=float(score),
        human_box=box(people.boxes[person]),
        object_box=None if pair is None else box(triplets.candidates.boxes[pair, 1]),
        phrase=phrase,
        person=number,
        attention={} if pair is None else _by_part(triplets.attention[pair]),
        rule=_by_part(triplets.model.rules[index]),
        part_boxes={PARTS[part]: box(scene.parts.boxes[number, part]) for part in placed},
        part_states={} if pair is None else _part_states(triplets, pair),
    )


def _part_states(triplets: Triplets, pair: int) -> dict[str, dict[str, float]]:
    states: dict[str, dict[str, float]] = {}
    names, source = triplets.model.vocabulary.part_states, cast(Any, triplets.logits)
    if triplets.layout and not (names and source):
        names, source = hico.vocabulary().part_states, triplets.layout
    values = _rounded(expit(source.states[pair])) if source else ()
    for (group, state), value in zip(names, values, strict=True):
        states.setdefault(group, {})[state] = value
    return states


def _rounded(values: Float[np.ndarray, " values"]) -> list[float]:
    return values.astype(float).round(4).tolist()


def _by_part(values: Float[np.ndarray, " parts"]) -> dict[str, float]:
    return dict(zip(PARTS, _rounded(values), strict=True))
