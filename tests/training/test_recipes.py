"""The paper's modules and schedule, at a small size."""

import json
import shutil

import jax
import numpy as np
import pytest
from etils import epath
from PIL import Image

from rbpasta_jax import cluster, register, run
from rbpasta_jax.configuration import SHIPPED, load_config
from rbpasta_jax.models.activity2vec import WordVectors
from rbpasta_jax.models.weights import named_arrays
from rbpasta_jax.settings import Settings
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training import experiment
from rbpasta_jax.training.optimizer import learning_rate
from rbpasta_jax.training.step import TrainStep
from tests.stand_ins import SMALL


@pytest.mark.parametrize(
    "reasoner",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "linear"))
        for name in register.reasoner.pieces
    ],
)
def test_each_reasoner_learns_the_demo_and_its_part_states(tiny_config, tmp_path, reasoner):
    """Without instance streams, so that the whole correction is the reasoner's."""
    small = "model.reasoner_width=32", "train.steps=100", *SMALL
    config = tiny_config(f"model.reasoner={reasoner}", *small)
    metrics = run.train_and_evaluate(config, tmp_path, report=False)
    assert metrics["default"]["full"] > metrics["untrained"]["default"]["full"] + 25
    assert metrics["part_states"]["mean_without_no_interaction"] > 65


@pytest.fixture
def many_sizes(tiny_source, tmp_path_factory):
    """The figures on wider and wider paper, so that no two images have one size."""
    source = shutil.copytree(tiny_source, tmp_path_factory.mktemp("sizes") / "source")
    instances = json.loads((source / "instances_train.json").read_text())
    for extra, (name, size) in enumerate(
        zip(instances["filenames"], instances["size"], strict=True)
    ):
        size[0] += extra
        with Image.open(source / "images/train" / name) as image:
            wider = image.crop((0, 0, *size))
        wider.save(source / "images/train" / name)
    (source / "instances_train.json").write_text(json.dumps(instances))
    return source


def test_the_paper_recipe_runs_both_stages_and_compiles_each_once(
    small_paper, many_sizes, tmp_path, monkeypatch
):
    def random_words(_, vocabulary):
        sizes = (len(vocabulary.part_states), 8), (len(vocabulary.objects), 4)
        return WordVectors(*(np.random.default_rng(0).random(size, np.float32) for size in sizes))

    traced, trace = [], TrainStep._step
    monkeypatch.setattr(TrainStep, "_step", lambda *a: traced.append(1) or trace(*a))
    monkeypatch.setattr(experiment, "word_vectors", random_words)
    options = ["train.steps=6", "train.pretrain_steps=4", f"data.source={many_sizes}"]
    config = load_config("paper", [*small_paper, *(f"--config.{item}" for item in options)])
    metrics = run.train_and_evaluate(config, tmp_path, report=False)
    assert len(traced) == 2
    assert (tmp_path / "pretraining/checkpoints/4").is_dir()
    published = {"person", "object", "spatial", "parts", "person_score", "object_score"}
    assert metrics["fusion"].keys() == published and "interactiveness" not in metrics["history"][-1]

    model = saved_model.load(epath.Path(tmp_path))
    assert not model.tables  # neither the layout prior nor captions
    trained, start = (
        named_arrays(model.encoder),
        named_arrays(experiment.Experiment(Settings.of(config)).untrained.model.encoder),
    )
    moved = {name.split(".")[0] for name in start if (start[name] != trained[name]).any()}
    assert moved == {"backbone", "person_stage", "union_stage"}
    np.testing.assert_array_equal(
        model.heads.activity2vec.state_words[...], random_words("", model.vocabulary)[0]
    )


def test_worker_processes_give_the_batches_of_threads(small_paper):
    def batches(workers):
        config = load_config("paper", [*small_paper, f"--config.data.workers={workers}"])
        own = experiment.Experiment(Settings.of(config)).batches()
        spans = [range(step, step + 1) for step in range(3, 8)]
        return jax.device_get(list(own.feeds(spans, cluster.make_mesh(1))))

    threads = batches(0)
    assert len({feed.rows.images.tobytes() for feed in threads}) == 5
    jax.tree.map(np.testing.assert_array_equal, batches(2), threads)


def test_the_published_schedule_restarts_and_ends_mid_cycle():
    train = load_config("paper").train
    steps = round(train.epochs * 37_633)
    schedule = learning_rate(train, steps, 37_633)
    assert steps == 2_000_000
    rates = [schedule(step) for step in (0, 75_265, 75_266, steps)]
    np.testing.assert_allclose(rates, [1e-3, 0, 1e-3, 1.8e-4], atol=1e-5)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("[a-z]*.py")), ids=lambda path: path.stem)
def test_shipped_configs_load_by_name_and_by_path(path):
    assert load_config(path.stem).to_dict() == load_config(str(path)).to_dict()
    assert load_config(path.stem).is_locked
