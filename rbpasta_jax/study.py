"""A study: every arm with every seed and cut of the training data, in one process."""

import hashlib
import io
import itertools
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from rbpasta_jax import cluster, run
from rbpasta_jax.earlier.migrations import read_record
from rbpasta_jax.evaluation.bootstrap import resample
from rbpasta_jax.reporting import study_summary, study_tables
from rbpasta_jax.reporting.report import study_report
from rbpasta_jax.reporting.study_summary import Run, Runs, summarise
from rbpasta_jax.rules.table import PAPER_FILES, has_rule
from rbpasta_jax.settings import Rules, Settings
from rbpasta_jax.training import workdir
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.identity import Step
from rbpasta_jax.training.inputs import Inputs
from tfds_hicodet.content import content_key
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import parse_json, write_atomically

BASELINE = "none"
FORMAT_VERSION = 2
_SUMMARY, _FINISHED, _RESAMPLED, _RUNS = "study.json", "finished.json", "resampled.npz", "runs"
_OUTPUTS = ("table.md", "table.tex", "table.csv", study_tables.CURVE, workdir.REPORT)
_GATE_ALONE = {"ground": False, "evidence": False, "supervise": False}
_VARIANTS = {"gate": _GATE_ALONE, "shuffled": {"shuffle": True}}

log = logging.getLogger(__name__)


def default_rule_sets(rules: Rules) -> list[str]:
    beyond_gate = rules.ground or rules.evidence or rules.supervise
    if not beyond_gate and rules.table in (BASELINE, *PAPER_FILES):
        return ["paper_boolean", "paper_decimal"]
    table = "body_parts" if rules.table == BASELINE else rules.table
    return [f"{table}:gate"] * beyond_gate + [table, f"{table}:shuffled"]


def rule_settings(rule_set: str) -> dict[str, Any]:
    """What a rule set changes in `config.rules`."""
    if rule_set == BASELINE:
        return {"table": BASELINE, "shuffle": False, **_GATE_ALONE}
    table, colon, variant = rule_set.rpartition(":")
    if not colon or os.path.exists(rule_set):
        return {"table": rule_set, "shuffle": False}
    if variant not in _VARIANTS:
        raise InputError(
            f"the rule set {rule_set!r} is not a file, nor TABLE:gate, nor TABLE:shuffled."
        )
    return {"table": table, "shuffle": False, **_VARIANTS[variant]}


def rule_arms(settings: Settings, rule_sets: Sequence[str] | None = None) -> dict[str, Settings]:
    names = [BASELINE, *(rule_sets or default_rule_sets(settings.rules))]
    return {
        name: settings._replace(rules=settings.rules._replace(**rule_settings(name)))
        for name in names
    }


def run_study(
    arms: Mapping[str, Settings],
    folder: epath.PathLike,
    seed_count: int = 5,
    cuts: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Compares each arm with the first, and returns the content of study.json.

    A cut is a number of training pairs a verb; 0 is all. Without cuts, each arm has its own.
    Each arm's seeds count from its own.
    """
    folder, inputs, first = workdir.absolute(folder), Inputs(), next(iter(arms.values()))
    if cuts and len({arm.data.pairs_per_verb for arm in arms.values()}) > 1:
        raise InputError(
            "--pairs-per-verb would replace an arm's own data.pairs_per_verb. Give one of the two."
        )
    seeds = list(range(first.seed, first.seed + seed_count))
    changes = {cut: {"data.pairs_per_verb": cut} for cut in cuts or ()}
    changes = changes or {first.data.pairs_per_verb: {}}
    vocabulary, tables = inputs.dataset_of(first.data).vocabulary, {}
    for name, arm in arms.items():
        if inputs.dataset_of(arm.data).vocabulary.class_names != vocabulary.class_names:
            raise InputError(f"{name} has other classes, so its mAP cannot be compared.")
        tables[arm.rules.table] = table = inputs.table(arm.rules.table, vocabulary)[0]
        if BASELINE in arms and name != BASELINE and not has_rule(table).any():
            raise InputError(
                f"{name} has no rule for any class of this dataset, so it would equal {BASELINE}."
                " Fill in the table, or choose another with --rules."
            )
    runs: Runs = {cut: {name: {} for name in arms} for cut in changes}
    plan = list(itertools.product(changes, seeds, arms))
    # One run also writes a report of its own, which gives the study its gallery.
    whole = [name for name, arm in arms.items() if name == arm.rules.table != BASELINE]
    shown = (*plan[0][:2], whole[0] if whole else list(arms)[-1])
    with workdir.exclusive(folder):
        workdir.refuse_others_files(folder, _SUMMARY, _OUTPUTS)
        if (folder / _SUMMARY).exists():  # refuses one that is not ours
            read_record(folder / _SUMMARY, study_summary.FORMAT_VERSION, ("seeds", "cuts"))
        # Any earlier run knows whether the study has poses.
        earlier = sorted((folder / _RUNS).glob(f"*/{workdir.IDENTITY}"))[:1]
        records = [read_record(path, workdir.FORMAT_VERSION, ()) for path in earlier]
        stored = next(
            (own for own in records if own["format_version"] == workdir.FORMAT_VERSION), None
        )
        for number, (cut, seed, name) in enumerate(plan, start=1):
            own = arms[name].changed(changes[cut] | {"seed": arms[name].seed + seed - first.seed})
            log.info("Run %d of %d: %s, seed %d, %s.", number, len(plan), name, own.seed,
                     study_tables.cut_name(own.data.pairs_per_verb))  # fmt: skip
            experiment = Experiment(own, inputs, stored, first_stages=folder / "first-stage")
            label = re.sub(r"[^\w-]+", "-", os.path.basename(name))[-40:]
            # Named by content: an edited table, piece or setting gets new runs, and the old stay.
            place = f"{_RUNS}/{label}-{experiment.identity.name(Step.WEIGHTS)}"
            if report := (cut, seed, name) == shown:
                gallery_run = place
            runs[cut][name][place] = _finish(experiment, folder / place, report)
        summary = summarise(runs, seeds)
        if cluster.is_writer():
            write_atomically(folder / _SUMMARY, json.dumps(summary, indent=1).encode())
            study_tables.write_tables(folder, summary)
            path = folder / gallery_run / workdir.GALLERY
            gallery = parse_json(path.read_bytes(), path)
            page = study_report(summary, gallery, gallery_run, tables, vocabulary)
            write_atomically(folder / workdir.REPORT, page)
        cluster.wait_for_all("study")
    return summary


def _finish(experiment: Experiment, folder: epath.Path, report: bool) -> Run:
    """Computed now, unless it was from the very same inputs."""
    marker = folder / _FINISHED
    inputs = content_key(run=experiment.identity.key(Step.RESULTS), report=report)
    pairs, draws = len(experiment.labels.validation_truth.classes), folder / _RESAMPLED
    if experiment.folds and not experiment.tests_by_folds:  # every training pair validates
        pairs = int(experiment.labels.class_counts.sum())
    # The marker holds the metrics too, so that nothing can change one without the other.
    if marker.exists() and draws.exists():
        stored, data = read_record(marker, FORMAT_VERSION, ("inputs",)), draws.read_bytes()
        if (stored["inputs"], stored.get("resampled")) == (
            inputs,
            hashlib.sha256(data).hexdigest(),
        ):
            arrays = np.load(io.BytesIO(data), allow_pickle=False)
            return Run(stored["metrics"], arrays["trained"], arrays.get("untrained"), pairs)
    with workdir.exclusive(folder):
        results = run.run_experiment(experiment, folder, report=report)
    metrics, arrays = results.metrics(), {"trained": resample(results.predictions, results.truth)}
    if results.untrained_predictions:
        arrays["untrained"] = resample(results.untrained_predictions, results.truth)
    if cluster.is_writer():
        np.savez(output := io.BytesIO(), **arrays)
        write_atomically(draws, output.getvalue())
        finished = {"format_version": FORMAT_VERSION, "inputs": inputs, "metrics": metrics}
        finished["resampled"] = hashlib.sha256(output.getvalue()).hexdigest()
        write_atomically(marker, json.dumps(finished).encode())
    return Run(metrics, arrays["trained"], arrays.get("untrained"), pairs)
