"""What the training step compiles to."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rbpasta_jax import cluster
from rbpasta_jax.configuration import load_config
from rbpasta_jax.settings import Settings
from rbpasta_jax.training.experiment import Experiment
from rbpasta_jax.training.step import TrainStep


def step_and_arguments(config):
    settings = Settings.of(config)
    experiment, mesh = Experiment(settings), cluster.make_mesh(config.cluster.model_axis)
    network, feed = experiment.network(), next(experiment.batches().feeds([range(1)], mesh))
    step = TrainStep(network, experiment.untrained.gate, mesh, settings.train, (10, 10))
    return step, (step.initial_state(network), step.constants(network, 0), feed, np.int32([0, 1]))


@pytest.mark.parametrize("recipe", ["demo", "paper"])
def test_the_step_lowers_for_tpu_in_bfloat16(tiny_options, small_paper, recipe):
    options = small_paper if recipe == "paper" else tiny_options
    config = load_config(recipe, [*options, "--config.model.dtype=bfloat16"])
    step, arguments = step_and_arguments(config)
    exported = jax.export.export(step.run, platforms=["tpu"])(*arguments)
    assert exported.platforms == ("tpu",) and "xbf16>" in exported.mlir_module()
    assert jnp.bfloat16 not in {output.dtype for output in exported.out_avals}


def test_accumulation_gives_the_step_of_the_whole_batch(tiny_config):
    small = ("train.optimizer=sgd", "train.learning_rate=1", "model.streams=()")
    config = tiny_config("model.dropout=0", "model.feature_dropout=0", *small)
    states = []
    for pieces in 1, 2:
        config.train.accumulate = pieces
        step, arguments = step_and_arguments(config)
        states.append(step.run(*arguments))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), *states)
    assert np.any(states[0].weights["heads.reasoner.part_input.kernel"])


def test_weights_are_sharded_and_the_step_compiles_for_64_devices(tiny_options):
    """JAX fixes the number of devices at start, so this file runs itself in a new process."""
    options = [*tiny_options, "--config.cluster.cpu_devices=64", "--config.cluster.model_axis=4"]
    options += ["--config.backbone.name="]  # or all 64 would compute features first
    output = subprocess.run([sys.executable, __file__, *options], capture_output=True, text=True)
    assert output.stdout.strip() == "sharded and compiled", output.stderr


if __name__ == "__main__":
    config = load_config("demo", sys.argv[1:])
    cluster.start(config.cluster)
    step, arguments = step_and_arguments(config)
    state = arguments[0]
    leaves = jax.tree.leaves((state.weights, state.optimizer))
    large = [leaf for leaf in leaves if leaf.size >= 4096]
    assert sum(leaf.size for leaf in large) > sum(leaf.size for leaf in leaves) / 2
    for leaf in large:
        assert len(leaf.sharding.device_set) == 64 and "model" in leaf.sharding.spec
        assert leaf.addressable_shards[0].data.size * 4 == leaf.size
    program = step.run.lower(*arguments).compile()
    assert program.output_shardings.weights == {k: v.sharding for k, v in state.weights.items()}
    assert "all-gather" in program.as_text()
    print("sharded and compiled")
