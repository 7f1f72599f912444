"""A list of phrases, read once, with the pipelines that answer them."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rbpasta_jax.answers.listing import Asked
from rbpasta_jax.prior.phrases import MOST_CLASSES, hico_interactions, vocabulary_of
from rbpasta_jax.scoring.pipeline import Pipeline
from tfds_hicodet.errors import InputError
from tfds_hicodet.phrases import Question, read_phrase, spelt
from tfds_hicodet.vocabulary import NO_OBJECT, Vocabulary

_READINGS_SHOWN = 10

log = logging.getLogger(__name__)


class Inquiry(NamedTuple):
    vocabulary: Vocabulary  # of both pipelines; its objects number the boxes that a caller gives
    parts: list[tuple[Pipeline, Asked]]  # the taught model's, the built-in one's, or both

    @property
    def threshold(self) -> float:
        """The lower one, so that asking one model's phrases hides no answer of the other."""
        return min(pipeline.model.threshold for pipeline, _ in self.parts)


def inquire(
    phrases: Sequence[str], taught: Pipeline | None, built_in: Callable[[Vocabulary], Pipeline]
) -> Inquiry:
    """Without phrases, all that `taught` knows, or else HICO-DET's interactions."""
    if len(phrases) > MOST_CLASSES:
        raise InputError(f"at most {MOST_CLASSES:,} phrases can be asked at once. Ask fewer.")
    vocabulary = taught.model.vocabulary if taught else vocabulary_of([])
    known = dict.fromkeys(vocabulary.class_names)
    questions = [read_phrase(phrase, known) for phrase in dict.fromkeys(phrases)]
    _say_how_they_were_read(questions)
    questions = questions or [Question(spelt(*own), *own) for own in known or hico_interactions()]
    parts = [(taught, _asked(questions, vocabulary))] if taught else []
    if new := [question.names for question in questions if question.names not in known]:
        vocabulary = vocabulary_of([*known, *new], vocabulary.objects)
        pipeline = built_in(own := vocabulary_of(new, vocabulary.objects))
        parts.append((pipeline, _asked(questions, own)))
        alone = [question.phrase for question in questions if question.object == NO_OBJECT]
        if alone and not pipeline.model.has_views:
            raise InputError(
                f"the phrase {alone[0]!r} has no object, so boxes cannot answer it. Name an object,"
                " or use a caption model."
            )
    return Inquiry(vocabulary, [part for part in parts if part[1]])


def _asked(questions: Sequence[Question], vocabulary: Vocabulary) -> Asked:
    numbers = {names: number for number, names in enumerate(vocabulary.class_names)}
    asked: dict[int, list[str]] = {}
    for question in questions:
        if question.names in numbers:
            asked.setdefault(numbers[question.names], []).append(question.phrase)
    return asked


def _say_how_they_were_read(questions: Sequence[Question]) -> None:
    def words(text: str) -> list[str]:
        return text.lower().replace("_", " ").split()

    changed = [own for own in questions if words(own.phrase) != words(spelt(*own.names))]
    for phrase, verb, thing in changed[:_READINGS_SHOWN]:
        reading = f"and the object {thing!r}" if thing else "with no object"
        log.warning("%r is read as the verb %r %s.", phrase, verb, reading)
    if len(changed) > _READINGS_SHOWN:
        log.warning("%d more phrases were put in such a form.", len(changed) - _READINGS_SHOWN)
