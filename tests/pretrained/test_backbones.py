import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from rbpasta_jax.pretrained.backbones import load_backbone, load_last_stage, weights_fingerprint
from rbpasta_jax.pretrained.hub import model_files
from tfds_hicodet.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 16, 24, 3), np.uint8)
apply = jax.jit(lambda network, x: network(x))


@pytest.fixture
def folder(tmp_path):
    """A one-block DINOv2 under the hub's keys."""
    block = "encoder.layer.0."
    layers = {
        "embeddings.patch_embeddings.projection": (8, 3, 4, 4),
        **{f"{block}attention.attention.{name}": (8, 8) for name in ("query", "key", "value")},
        f"{block}attention.output.dense": (8, 8),
        f"{block}mlp.fc1": (32, 8),
        f"{block}mlp.fc2": (8, 32),
        **dict.fromkeys((f"{block}norm1", f"{block}norm2", "layernorm"), (8,)),
    }
    shapes = {
        "embeddings.cls_token": (1, 1, 8),
        "embeddings.position_embeddings": (1, 5, 8),
        **{f"{block}layer_scale{i}.lambda1": (8,) for i in (1, 2)},
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
    }
    random, folder = np.random.default_rng(0), tmp_path / "model"
    folder.mkdir()
    arrays = {name: 0.3 * random.standard_normal(shape, "f") for name, shape in shapes.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config |= {"model_type": "dinov2", "image_size": 8, "patch_size": 4}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(path.read_bytes())), path)


def test_random_backbone_is_seeded_and_well_scaled():
    backbone, stage = load_backbone("random"), load_last_stage("random")
    maps = apply(backbone, IMAGES)
    assert maps.shape == (2, 16 // backbone.stride, 24 // backbone.stride, backbone.channels)
    assert 0.3 < maps.std() < 3
    np.testing.assert_array_equal(maps, apply(load_backbone("random"), IMAGES))
    assert apply(stage, maps).shape == (*maps.shape[:3], stage.channels)


def test_only_kernels_after_the_first_stage_train():
    paths = [path for path, _ in nnx.to_flat_state(nnx.state(load_backbone("random"), nnx.Param))]
    assert paths
    assert all(path[:2] == ("stages", 1) and path[-1] == "kernel" for path in paths)


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_bfloat16_keeps_float32_weights_and_lowers_for_tpu(folder, kind):
    source = "random" if kind == "resnet" else folder
    backbone = load_backbone(source, dtype=jnp.bfloat16)
    assert {leaf.dtype for leaf in jax.tree.leaves(backbone)} == {np.dtype("float32")}
    maps, exact = apply(backbone, IMAGES), apply(load_backbone(source), IMAGES)
    assert maps.dtype == jnp.bfloat16
    np.testing.assert_allclose(maps.astype("f"), exact, atol=0.05 * np.abs(exact).max())
    leaves, structure = jax.tree.flatten(backbone)
    function = jax.jit(lambda leaves, x: structure.unflatten(leaves)(x))
    exported = jax.export.export(function, platforms=["tpu"])(leaves, IMAGES)
    assert exported.out_avals[0].shape == maps.shape


@pytest.mark.parametrize("kind", ["resnet", "vit"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_a_frozen_backbone_gives_the_same_maps(folder, kind, dtype, tolerance):
    source = "random" if kind == "resnet" else folder
    frozen = load_backbone(source, dtype=dtype, trainable=False)
    assert not jax.tree.leaves(nnx.state(frozen, nnx.Param))
    assert max(jax.tree.leaves(frozen), key=np.size).dtype == dtype
    maps, exact = apply(frozen, IMAGES).astype("f"), apply(load_backbone(source), IMAGES)
    np.testing.assert_allclose(maps, exact, atol=tolerance * np.abs(exact).max())


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_files_load(folder, dtype):
    exact = apply(load_backbone(folder), IMAGES)
    edit_weights(folder, lambda arrays: {k: v.astype(dtype) for k, v in arrays.items()})
    np.testing.assert_allclose(apply(load_backbone(folder), IMAGES), exact, atol=0.05)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit_weights(f, lambda a: {k: a[k] for k in a if "fc2" not in k}), "lacks"),
        (lambda f: edit_config(f, mlp_ratio=2), r"fc1.weight has shape \(32, 8\), not \(16, 8\)"),
        (lambda f: edit_config(f, model_type="swin"), "of type 'swin'"),
        (lambda f: edit_config(f, hidden_act="relu"), "hidden_act"),
        (lambda f: (f / "config.json").write_text('{"model_type": "dinov2"}'), "image_size"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs"), "damaged"),
        (lambda f: (f / "model.safetensors").unlink(), "has no model.safetensors"),
    ],
)
def test_a_broken_folder_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_backbone(folder)


def test_a_vit_has_no_last_stage(folder):
    with pytest.raises(InputError, match="resnet"):
        load_last_stage(folder)


def shard(folder):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {key: f"model-{i % 2}.safetensors" for i, key in enumerate(arrays)}
    for name in set(places.values()):
        part = {key: array for key, array in arrays.items() if places[key] == name}
        safetensors.numpy.save_file(part, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def test_shards_load_are_copied_and_count_in_the_fingerprint(folder, tmp_path):
    whole = apply(load_backbone(folder), IMAGES)
    shard(folder)
    (copy := tmp_path / "copy").mkdir()
    for path in model_files(folder):
        shutil.copy(path, copy)
    np.testing.assert_array_equal(apply(load_backbone(copy), IMAGES), whole)
    assert weights_fingerprint(copy) == weights_fingerprint(folder)
    (copy / "model-1.safetensors").write_text("other")
    assert weights_fingerprint(copy) != weights_fingerprint(folder)
    (copy / "model-1.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model-1\.safetensors"):
        load_backbone(copy)


@pytest.mark.parametrize("index", [[], {}, {"weight_map": 1}, {"weight_map": {"a": "../b"}}])
def test_a_broken_index_is_refused(folder, index):
    shard(folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="weight_map"):
        load_backbone(folder)


def test_fingerprint_follows_content_not_place(folder, tmp_path):
    original = weights_fingerprint(folder)
    assert weights_fingerprint(shutil.copytree(folder, tmp_path / "copy")) == original
    edit_weights(folder, lambda arrays: {k: -v for k, v in arrays.items()})
    negated = weights_fingerprint(folder)
    edit_config(folder, layer_norm_eps=1e-3)
    assert len({original, negated, weights_fingerprint(folder)}) == 3
