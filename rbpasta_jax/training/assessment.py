"""After training: fit the fusion on validation, then score the test split."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.mean_ap import SETTINGS, match
from rbpasta_jax.evaluation.part_states import PersonStates, evaluate_part_states
from rbpasta_jax.evaluation.predictions import Predictions, read_predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.evaluation.verdict import Answers, verdict
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.rules.table import has_rule
from rbpasta_jax.scoring import fusion
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.training.calibration import calibrate
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.split_scores import measure, score
from rbpasta_jax.training.splits import DEMO
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError

External = tuple[Predictions, Predictions] | None  # for the validation and the test images


def read_external(experiment: Experiment) -> External:
    """Another model's predictions, if there are any."""
    if not (path := experiment.settings.fusion.external):
        return None
    train, test = experiment.train_split.records, experiment.test_split.records
    # Test names come last, so that they win where both splits use one name.
    names = [record.name for record in train + test]
    external = read_predictions(path, names, experiment.dataset.vocabulary)
    if (external.scores < 0).any():
        raise InputError(f"{path} has negative scores. Fusion needs probabilities, not logits.")

    def on(images: Any) -> Predictions:
        kept = Predictions(*(field[np.isin(external.images, images)] for field in external))
        return kept._replace(images=np.searchsorted(images, kept.images))

    return on(experiment.labels.validation), on(len(train) + np.arange(len(test)))


class _HeldBack(NamedTuple):
    """Training photographs, as scored by a model that had not seen them."""

    batches: list[fusion.Scores]
    truth: Truth


def assess(
    experiment: Experiment,
    pipeline: Pipeline,
    history: History,
    folded: list[fusion.Scores] | None,
    external: External,
    *,
    report: bool,
) -> tuple[Model, Results]:
    """The model to save, whose fusion needs no external predictions, and the run's results."""
    labels, test, options = experiment.labels, experiment.test_split, experiment.settings
    vocabulary, images = pipeline.model.vocabulary, range(len(test.records))
    validated = score(pipeline, experiment.train_split, labels.validation)
    held_back = _HeldBack(validated.batches, labels.validation_truth)
    if folded is not None:
        held_back = _HeldBack(
            folded, Truth.from_records(experiment.train_split.records, vocabulary)
        )
    saved = model = _tuned(experiment, pipeline.model, held_back)
    if external:  # the calibration of our own factors says nothing about these
        joined = [fusion.with_external(batch, external[0]) for batch in held_back.batches]
        joined = joined if len(external[0].scores) else []
        bare = dataclasses.replace(pipeline.model, calibration=None)
        model = _tuned(experiment, bare, held_back._replace(batches=joined))
    truth = Truth.from_records(test.records, vocabulary)

    def tested(pipeline: Pipeline) -> tuple[list[fusion.Scores], np.ndarray]:
        batches, _, cut = score(pipeline.changed(fusion=saved.fusion), test, images)
        return [fusion.with_external(b, external[1]) if external else b for b in batches], cut

    def metric(batches: list[fusion.Scores], weights: fusion.Weights) -> Any:
        return measure(model, batches, truth, weights, experiment.unseen)

    batches, cut = tested(pipeline)
    batches = held_back.batches if experiment.tests_by_folds else batches
    defaults = batches[0].defaults if batches else {}
    weights, unruled, validation, part_states = model.fusion or defaults, None, None, None
    if report and has_rule(model.rules).any() and not experiment.tests_by_folds:
        ones = pipeline.changed(rules=np.ones_like(model.rules))
        unruled = metric(tested(ones)[0], weights).compute()
    if held_back.truth.image_names:
        validation = _headline(measure(saved, *held_back).compute())
    if labels.has_states and validated.people:
        people = PersonStates(*map(np.concatenate, zip(*validated.people, strict=True)))
        records = [experiment.train_split.records[image] for image in labels.validation]
        part_states = evaluate_part_states(people, records, vocabulary)
    fused, pieces = metric(batches, weights), fusion.pieces(defaults)
    untrained = experiment.test_untrained(truth) if model.scorer else None
    before = untrained and Predictions.concatenate(untrained.batches)
    after = Answers(Predictions.concatenate(fused.batches), model.threshold)
    return saved, Results(
        verdict=before and _verdict(experiment, before, after, model, folded),
        untrained=untrained and untrained.compute(),
        untrained_predictions=before,
        threshold=model.threshold,
        test=fused.compute(),
        predictions=after.predictions,
        truth=truth,
        attention=np.concatenate([np.zeros((0, len(PARTS)), "f"), *(b.attention for b in batches)]),
        photograph=test.photograph,
        rules=pipeline.model.rules,
        without_rules=unruled,
        validation=validation,
        part_states=part_states,
        pieces={name: _headline(metric(batches, own).compute()) for name, own in pieces.items()},
        fusion=dict(weights),
        sources={
            "boxes": "the dataset's detections" if test.has_detections else options.detector.name,
            "poses": "the dataset's keypoints"
            if test.has_poses
            else options.detector.pose or "none",
            "rules": options.rules.table + ", shuffled" * options.rules.shuffle,
        },
        cut_by_caps=dict(zip(("people", "objects"), cut.tolist(), strict=True)),
        synthetic=options.data.source == DEMO,
        pairs_trained_on=labels.class_counts.tolist(),
        history=history,
    )


def _headline(metrics: dict[str, Any]) -> dict[str, Any]:
    return {setting: metrics[setting] for setting in SETTINGS}


def _verdict(
    experiment: Experiment,
    before: Predictions,
    after: Answers,
    model: Model,
    folded: list[fusion.Scores] | None,
) -> dict[str, Any]:
    """On the test photographs, and on the training ones too where they were cross-validated."""
    untrained, records = experiment.untrained.model, experiment.test_split.records
    how = "which training never saw"
    if folded is not None:
        how = "each scored by a model that was taught without it"
    if folded is not None and not experiment.tests_by_folds:
        split, first = experiment.train_split, len(records)

        def extended(start: Predictions, model: Model, batches: list[fusion.Scores]) -> Predictions:
            more = Predictions.concatenate(map(model.predictions, batches))
            return Predictions.concatenate([start, more._replace(images=more.images + first)])

        own = score(experiment.untrained, split, range(len(split.records))).batches
        before, records = extended(before, untrained, own), records + split.records
        after = after._replace(predictions=extended(after.predictions, model, folded))
    truth = Truth.from_records(records, model.vocabulary)
    return verdict(Answers(before, untrained.threshold), after, truth, how)


def _tuned(experiment: Experiment, model: Model, held_back: _HeldBack) -> Model:
    """With the weights of its factors and its calibration, as far as the photographs allow."""
    options, (batches, truth) = experiment.settings.fusion, held_back
    # A few-shot run may not learn from the fully labelled validation images either.
    if not batches or experiment.settings.data.pairs_per_verb:
        return model

    def judged(model: Model) -> tuple[fusion.Columns, np.ndarray]:
        predictions = Predictions.concatenate(map(model.predictions, batches))
        rows = counted(predictions, truth) & ~np.isin(predictions.classes, experiment.unseen)
        names = batches[0].columns
        columns = {name: np.concatenate([b.columns[name] for b in batches])[rows] for name in names}
        return columns, match(predictions, truth)[rows]

    weights = batches[0].defaults
    if options.fit and len(truth.classes) >= options.fit_from:
        weights = fusion.fit_weights(weights, *judged(model))
        model = dataclasses.replace(model, fusion=weights)
    if not options.calibrate:
        return model
    columns, hits = judged(model)
    totals = fusion.log_total(columns, weights)
    calibration = calibrate(totals, hits, len(truth.classes), model.calibration)
    return dataclasses.replace(model, calibration=calibration)
