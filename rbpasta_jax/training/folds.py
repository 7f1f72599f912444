"""Cross-validation: each photograph is scored by a model that was taught on the others."""

import logging
from collections.abc import Sequence

import numpy as np
from etils import epath
from jaxtyping import Int

from rbpasta_jax import cluster
from rbpasta_jax.scoring.fusion import Scores, with_all_columns
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.identity import Step
from rbpasta_jax.training.split_scores import score
from rbpasta_jax.training.workdir import FOLDS
from tfds_hicodet.records import Record

log = logging.getLogger(__name__)


def cross_validate(experiment: Experiment, folder: epath.Path) -> list[Scores]:
    """Of all training photographs, numbered as in their split."""
    split, batches = experiment.train_split, []
    folds = deal(split.records, experiment.folds)
    for fold in np.unique(folds):
        log.info("Checking on part %d of %d of the photographs.", fold + 1, folds.max() + 1)
        images = np.flatnonzero(folds == fold)
        place = folder / FOLDS / f"{experiment.identity.key(Step.RESULTS)}-{fold}"
        pipeline, _ = experiment.without(images).train(place)
        for batch in score(pipeline, split, images.tolist()).batches:
            renumbered = batch.unscored._replace(images=images[batch.unscored.images])
            batches.append(batch._replace(unscored=renumbered))
    cluster.wait_for_all("folds")
    if cluster.is_writer():
        (folder / FOLDS).rmtree(missing_ok=True)
    return with_all_columns(batches)  # a part may hold the only labels with boxes


def deal(records: Sequence[Record], count: int) -> Int[np.ndarray, " images"]:
    """In turn within each class, so that every part leaves examples of it to the others."""
    firsts = [record.pairs.classes.min(initial=np.iinfo(np.int32).max) for record in records]
    order = np.lexsort((np.random.default_rng(0).permutation(len(records)), firsts))
    return order.argsort() % count
