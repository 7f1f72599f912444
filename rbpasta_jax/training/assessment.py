"""After training: fit the fusion on validation, then score the test split."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from rbpasta_jax.evaluation.mean_ap import SETTINGS, match
from rbpasta_jax.evaluation.part_states import PersonStates, evaluate_part_states
from rbpasta_jax.evaluation.predictions import Predictions, read_predictions
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.inference import fusion
from rbpasta_jax.inference.model import Model
from rbpasta_jax.inference.pipeline import Pipeline
from rbpasta_jax.results import Results
from rbpasta_jax.rules.table import has_rule
from rbpasta_jax.training.calibration import calibrate
from rbpasta_jax.training.checkpoints import History
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.scoring import measure, score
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


def assess(
    experiment: Experiment,
    pipeline: Pipeline,
    history: History,
    external: External,
    *,
    report: bool,
) -> tuple[Model, Results]:
    """The model to save, whose fusion needs no external predictions, and the run's results."""
    labels, test, options = experiment.labels, experiment.test_split, experiment.settings
    vocabulary, images = pipeline.model.vocabulary, range(len(test.records))
    validated = score(pipeline, experiment.train_split, labels.validation)
    model, checked = pipeline.model, validated.batches
    own = weights = _fit(experiment, model, checked)
    pipeline = pipeline.changed(fusion=own, calibration=_calibrate(experiment, model, checked, own))
    model, truth = pipeline.model, Truth.from_records(test.records, vocabulary)
    if external:
        joined = [fusion.with_external(batch, external[0]) for batch in checked]
        weights = (
            _fit(experiment, dataclasses.replace(model, fusion=None), joined)
            if len(external[0].scores)
            else None
        )

    def tested(pipeline: Pipeline) -> tuple[list[fusion.Scores], np.ndarray]:
        batches, _, cut = score(pipeline, test, images)
        return [fusion.with_external(b, external[1]) if external else b for b in batches], cut

    def metric(batches: list[fusion.Scores], weights: fusion.Weights) -> Any:
        return measure(model, batches, truth, weights, experiment.unseen)

    batches, cut = tested(pipeline)
    defaults = batches[0].defaults if batches else {}
    weights, unruled, validation, part_states = weights or defaults, None, None, None
    if report and has_rule(pipeline.model.rules).any():
        ones = pipeline.changed(rules=np.ones_like(pipeline.model.rules))
        unruled = metric(tested(ones)[0], weights).compute()
    if labels.validation:
        validation = _headline(measure(model, checked, labels.validation_truth).compute())
    if labels.has_states and validated.people:
        people = PersonStates(*map(np.concatenate, zip(*validated.people, strict=True)))
        records = [experiment.train_split.records[image] for image in labels.validation]
        part_states = evaluate_part_states(people, records, vocabulary)
    fused, pieces = metric(batches, weights), fusion.pieces(defaults)
    untrained = experiment.test_untrained(truth) if model.layout else None
    return model, Results(
        untrained=untrained and untrained.compute(),
        untrained_predictions=untrained and Predictions.concatenate(untrained.batches),
        threshold=model.threshold,
        test=fused.compute(),
        predictions=Predictions.concatenate(fused.batches),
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


def _fit(
    experiment: Experiment, model: Model, batches: Sequence[fusion.Scores]
) -> dict[str, float] | None:
    options, pairs = experiment.settings.fusion, len(experiment.labels.validation_truth.classes)
    known = (
        _validated(experiment, model, batches)
        if options.fit and pairs >= options.fit_from
        else None
    )
    return fusion.fit_weights(batches[0].defaults, *known) if known else None


def _calibrate(
    experiment: Experiment,
    model: Model,
    batches: Sequence[fusion.Scores],
    weights: fusion.Weights | None,
) -> fusion.Calibration | None:
    if not experiment.settings.fusion.calibrate or not (
        known := _validated(experiment, dataclasses.replace(model, fusion=weights), batches)
    ):
        return model.calibration
    totals = fusion.log_total(known[0], weights or batches[0].defaults)
    pairs = experiment.labels.validation_truth.classes
    return calibrate(totals, known[1], len(pairs), model.calibration)


def _validated(
    experiment: Experiment, model: Model, batches: Sequence[fusion.Scores]
) -> tuple[fusion.Columns, Bool[np.ndarray, " rows"]] | None:
    """The factors and hits that may be learned from."""
    # A few-shot run may not learn from the fully labelled validation images either.
    if not batches or experiment.settings.data.pairs_per_verb:
        return None
    predictions = Predictions.concatenate(map(model.predictions, batches))
    counted = ~np.isin(predictions.classes, experiment.unseen)
    columns = {
        n: np.concatenate([b.columns[n] for b in batches])[counted] for n in batches[0].columns
    }
    return columns, match(predictions, experiment.labels.validation_truth)[counted]
