"""The main job: prepare, train or resume, evaluate, and write the results."""

import copy
import json
import logging
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import keep_compiled
from rbpasta_jax.evaluation.predictions import write_csv
from rbpasta_jax.inference.saved_model import IN_WORKDIR, SavedModel
from rbpasta_jax.reporting.audit import audit_text
from rbpasta_jax.reporting.gallery import pick_examples
from rbpasta_jax.reporting.report import REPORT, run_report
from rbpasta_jax.rules.table import has_rule
from rbpasta_jax.training import workdir
from rbpasta_jax.training.assessment import assess, assess_without_rules, read_external
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.splits import DEMO
from tfds_hicodet.files import write_atomically

METRICS, GALLERY = "metrics.json", "gallery.json"


def start(config: ConfigDict) -> None:
    """Sets up this process. Call it once, before anything else uses JAX."""
    keep_compiled(config.data)
    cluster.start(config.cluster)
    logging.getLogger("rbpasta_jax").setLevel("INFO" if cluster.is_writer() else "ERROR")


def train_and_evaluate(
    config: ConfigDict, folder: epath.PathLike, *, report: bool = True
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    folder = workdir.absolute(folder)
    with workdir.exclusive(folder):
        experiment = Experiment(workdir.as_started(config, folder))
        return run_experiment(experiment, folder, report=report)


def run_experiment(experiment: Experiment, folder: epath.Path, *, report: bool) -> dict[str, Any]:
    """The caller holds the folder."""
    config = experiment.config
    if report:
        logging.getLogger(__name__).info(audit_text(experiment.dataset))
    external = read_external(experiment)
    network, history = experiment.train(folder)
    result = assess(experiment, network, external)
    metrics = result.metrics | {
        "synthetic": config.data.source == DEMO,
        "pairs_trained_on": experiment.selection.class_counts.tolist(),
        "history": history,
    }
    vocabulary, gate = experiment.vocabulary, experiment.gate
    if cluster.is_writer():
        encoder, names = network.encoder or experiment.encoder, experiment.test_split.names
        saved = copy.deepcopy(config)
        if experiment.train_split.sources["poses"] == "none":
            saved.detector.pose = ""  # a model that has never seen a pose must not be given one
        weights, captions = result.own_fusion, experiment.caption_vectors
        model = SavedModel(saved, vocabulary, network.heads, encoder, gate, weights, captions)
        model.save(folder / IN_WORKDIR)
        write_csv(folder / "predictions.csv", result.predictions, names, vocabulary)
        write_atomically(folder / METRICS, json.dumps(metrics, indent=1).encode())
    unruled = None
    if report and has_rule(gate.table).any():  # every host scores its share
        unruled = assess_without_rules(experiment, network, external, result.metrics["fusion"])
    if report and cluster.is_writer():
        gallery = pick_examples(experiment, result)
        tables = {config.rules.table + ", shuffled" * config.rules.shuffle: gate.table}
        write_atomically(folder / GALLERY, json.dumps(gallery).encode())
        page = run_report(metrics, unruled, gallery, tables, vocabulary)
        write_atomically(folder / REPORT, page)
    cluster.wait_for_all("results")
    return metrics
