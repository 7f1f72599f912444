import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from rbpasta_jax import register
from rbpasta_jax.models import reasoners
from rbpasta_jax.models.gate import RuleGate, shuffle_rows
from rbpasta_jax.models.layers import Layers, dropout
from tfds_hicodet.body import GROUP_OF_PART
from tfds_hicodet.vocabulary import Vocabulary

CLASSES = ((0, 0), (0, 1), (1, 1), (2, 1), (3, 1))
VOCABULARY = Vocabulary(("a", "b", "c", "d"), ("person", "ball"), CLASSES)


def rules():
    table = np.random.default_rng(0).random((5, 10), np.float32)
    table[3], table[4] = table[1], 1
    return table


@pytest.mark.parametrize("name", list(register.reasoner.pieces))
def test_the_gated_form_equals_a_loop_over_classes(name):
    rng, table = np.random.default_rng(1), rules()
    shapes = register.reasoner[name].make((6, 3), 8, 5, 0.0, Layers(jnp.float32, 0))
    reasoner = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f4"), shapes)
    parts, thing, attention = (
        rng.normal(size=(1, 2, *s)).astype("f4") for s in ((10, 6), (3,), (10,))
    )
    gate, objects = RuleGate(table, VOCABULARY, evidence=False), np.array([[1, 0]])
    assert gate.rows.shape[1] == 3  # the ball's four classes have three distinct rows
    run = jax.jit(type(reasoner).__call__)

    logits = run(reasoner, parts, gate.gates(attention, objects), thing)
    gated = gate.select(logits, objects, gate.slots[objects])[0]
    for index, (pair, slot) in enumerate([(1, 0), (0, 0), (0, 1), (0, 2), (0, 3)]):
        scaled = parts * (table[index] / (1 + np.exp(-attention)))[..., None]
        alone = run(reasoner, scaled, np.ones((1, 2, 1, 10), "f4"), thing)[0, pair, 0, index]
        np.testing.assert_allclose(gated[pair, slot], alone, atol=1e-4)
    assert np.ptp(gated[0]) > 0.01


@pytest.mark.parametrize("outputs", [(0, 0, 1, 2, 3), (0, 1, 2, 3, 4)])
def test_the_linear_reasoners_short_cut_equals_its_gated_form(outputs):
    rng, objects = np.random.default_rng(1), np.array([[1, 0]])
    shapes = reasoners.Reasoner((6, 3), 8, max(outputs) + 1, 0.0, Layers(jnp.float32, 0))
    reasoner = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f4"), shapes)
    parts, thing, attention = (rng.normal(size=(1, 2, *s)) for s in ((10, 6), (3,), (10,)))
    gate = RuleGate(rules(), VOCABULARY, evidence=False)
    read, real = np.array(outputs)[gate.slots][objects], gate.slots[objects] >= 0

    gated = gate.select(reasoner(parts, gate.gates(attention, objects), thing), objects, read)
    attended = jax.nn.sigmoid(attention)[..., None] * parts
    short = reasoner.linear(attended, gate.by_output(outputs, objects), thing)
    np.testing.assert_allclose(np.take_along_axis(short, read, -1)[real], gated[real], atol=1e-5)


@pytest.mark.parametrize("pairs", [1, 50])
def test_each_part_meets_its_groups_kernel_whether_pairs_are_few_or_many(pairs):
    layer = Layers(jnp.float32, 0).per_part(12, 9)
    parts = np.random.default_rng(0).normal(size=(2, pairs, 10, 12))
    wanted = [parts[:, :, part] @ layer.kernel[group] for part, group in enumerate(GROUP_OF_PART)]
    np.testing.assert_allclose(layer(parts), np.stack(wanted, 2), atol=1e-5)


def test_dropout_keeps_the_mean_and_gives_a_pairs_parts_one_mask():
    kept = dropout(jnp.ones((8, 160, 2, 61)), 0.1, nnx.Rngs(dropout=0))
    assert (kept == 0).mean() == pytest.approx(0.1, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.01)
    assert (kept[:, :, 0] == kept[:, :, 1]).all()


def test_shuffling_deals_out_only_the_real_rules():
    shuffled = shuffle_rows(rules(), seed=0)
    assert (shuffled[4] == 1).all() and (shuffled != rules()).any()
    assert sorted(shuffled.tolist()) == sorted(rules().tolist())
