"""The main job: prepare, train or resume, evaluate, and write the results."""

import dataclasses
import json
import logging
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.folders import keep_compiled
from rbpasta_jax.evaluation.predictions import write_csv
from rbpasta_jax.reporting.audit import audit_text
from rbpasta_jax.reporting.gallery import pick_examples
from rbpasta_jax.reporting.report import run_report
from rbpasta_jax.reporting.results import Results
from rbpasta_jax.settings import Settings
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training import workdir
from rbpasta_jax.training.assessment import assess, read_external
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.folds import cross_validate
from rbpasta_jax.training.view_correction import warn_of_the_untaught
from tfds_hicodet.files import check_outputs, write_atomically


def start(config: ConfigDict) -> None:
    """Sets up this process. Call it once, before anything else uses JAX."""
    settings = Settings.of(config)
    keep_compiled(settings.data)
    cluster.start(settings.cluster)
    logging.getLogger("rbpasta_jax").setLevel("INFO" if cluster.is_writer() else "ERROR")


def train_and_evaluate(
    config: ConfigDict, folder: epath.PathLike, *, report: bool = True
) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    folder = workdir.absolute(folder)
    with workdir.exclusive(folder):
        experiment = Experiment(Settings.of(config), stored=workdir.stored_identity(folder))
        return run_experiment(experiment, folder, report=report).metrics()


def run_experiment(experiment: Experiment, folder: epath.Path, *, report: bool) -> Results:
    """The caller holds the folder."""
    options = experiment.settings
    inputs = (
        options.fusion.external,
        options.rules.table,
        options.rules.per_image,
        options.data.unseen,
    )
    check_outputs([folder / name for name in workdir.FILES], inputs)
    if report:
        logging.getLogger(__name__).info(audit_text(experiment.dataset))
    external = read_external(experiment)
    experiment.claim(folder)
    pipeline, history = experiment.train(folder)
    warn_of_the_untaught(pipeline.model, experiment.labels)
    folded = cross_validate(experiment, folder) if experiment.folds else None
    model, results = assess(experiment, pipeline, history, folded, external, report=report)
    if cluster.is_writer():
        if experiment.train_split.has_poses:  # so it can use poses, whatever the test split had
            own = options.changed({"detector.pose": experiment.given_pose_model})
            model = dataclasses.replace(model, settings=own)
        saved_model.save(model, folder / saved_model.IN_WORKDIR)
        names = results.truth.image_names
        write_csv(folder / workdir.PREDICTIONS, results.predictions, names, model.vocabulary)
        write_atomically(folder / workdir.METRICS, json.dumps(results.metrics(), indent=1).encode())
    if report and cluster.is_writer():
        gallery = pick_examples(results)
        write_atomically(folder / workdir.GALLERY, json.dumps(gallery).encode())
        write_atomically(folder / workdir.REPORT, run_report(results, gallery))
    cluster.wait_for_all("results")
    return results
