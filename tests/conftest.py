import ctypes
import json
import os
import pathlib
import shutil
import types

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.stand_ins")
from tests import stand_ins  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = pathlib.Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real annotations and photographs in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="session", autouse=True)
def nothing_in_the_home_folder(scratch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(scratch / "data"))
        yield


@pytest.fixture(scope="session")
def tiny_source(scratch):
    from rbpasta_jax.data.demo import write_demo

    write_demo(scratch / "figures", train_images=90, test_images=31)
    return scratch / "figures"


@pytest.fixture(scope="session")
def tiny_options(scratch, tiny_source):
    """Command-line words that make `--config=demo` short. Its data and compilations are shared."""
    return (
        f"--config.data.source={tiny_source}",
        f"--config.data.dir={scratch / 'data'}",
        "--config.train.steps=60",
        "--config.train.validations=0",
        "--config.train.checkpoint_every=20",
        "--config.train.learning_rate=0.01",
    )


@pytest.fixture(scope="session")
def tiny_config(tiny_options):
    """Takes overrides as `key=value`."""
    from rbpasta_jax import run
    from rbpasta_jax.configuration import load_config

    def make(*overrides):
        return load_config("demo", [*tiny_options, *stand_ins.flags(*overrides)])

    run.start(make())
    return make


@pytest.fixture(scope="session")
def demo_run(scratch, tiny_source, tiny_config):
    """A finished run. Copy its workdir before changing anything in it."""
    from rbpasta_jax import run

    config, workdir = tiny_config(), scratch / "run"
    metrics = run.train_and_evaluate(config, workdir)
    return types.SimpleNamespace(
        workdir=workdir, config=config, metrics=metrics, source=tiny_source
    )


@pytest.fixture
def as_a_user():
    """Root ignores file permissions, so this thread gives up that capability for the test."""
    if os.geteuid():
        yield
        return
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
    assert libc.capset(header, sets) == 0
    yield
    sets[0] = effective
    libc.capset(header, sets)


@pytest.fixture
def workdir(demo_run, tmp_path):
    return shutil.copytree(demo_run.workdir, tmp_path / "run")


@pytest.fixture
def source(tiny_source, tmp_path):
    return shutil.copytree(tiny_source, tmp_path / "source")


@pytest.fixture
def failure(tiny_options):
    """The one line with which the main job refuses."""
    from rbpasta_jax import main

    def message(workdir, *overrides):
        with pytest.raises(SystemExit) as stop:
            main.main([f"--workdir={workdir}", *tiny_options, *stand_ins.flags(*overrides)])
        assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
        return stop.value.code

    return message


@pytest.fixture
def own_pieces(monkeypatch):
    """What the test registers is forgotten after it."""
    from rbpasta_jax import register, run  # noqa: F401 (registers the built-in ones)

    for kind in "reasoner", "loss", "factor", "backbone", "detector":
        registry = getattr(register, kind)
        monkeypatch.setattr(registry, "pieces", dict(registry.pieces))
    return register


@pytest.fixture
def colour_detector(own_pieces):
    """In DETR's place, whatever its name is."""
    own_pieces.detector.pieces["detr"] = own_pieces.Piece(stand_ins.ColourDetector, 1, "colours")


@pytest.fixture
def calls(monkeypatch):
    """`calls(Stage)` is a list that grows by each input that such a stage computes."""

    def watch(stage):
        seen, compute = [], stage.__call__
        monkeypatch.setattr(stage, "__call__", lambda own, x: seen.extend(x) or compute(own, x))
        return seen

    return watch


@pytest.fixture
def hub(monkeypatch):
    """The only models that can be fetched, as a dictionary from names to folders."""
    from rbpasta_jax.pretrained import hub
    from rbpasta_jax.stages.boxes_and_poses import available_pose_model

    def fetch(name, *_):
        if name not in models:
            raise ConnectionError("no network")
        return models[name]

    models = {}
    monkeypatch.setattr(hub, "_fetch", fetch)
    available_pose_model.cache_clear()
    yield models
    available_pose_model.cache_clear()


@pytest.fixture(scope="session")
def siglip_folder(scratch):
    return stand_ins.write_siglip(scratch / "siglip")


@pytest.fixture
def owlvit_folder(tmp_path, monkeypatch):
    from rbpasta_jax.pretrained import owlvit, weights

    monkeypatch.setattr(owlvit, "open_weights", lambda _, *x: weights.open_weights("random", *x))
    return stand_ins.write_owlvit(tmp_path / "owlvit")


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """Folders of a tiny DETR and ViTPose with seeded weights. The parity tests cover the keys."""
    from rbpasta_jax.pretrained import detr, vitpose, weights

    def read(name, shape):
        array = weights.open_weights("random", {}, "float32").read(name, shape)
        if len(shape) == 1 and name.endswith("bias"):
            array = array * 0.0 + 0.2  # so that padding which leaks in is not zero
        if name == "class_labels_classifier.bias":
            array[0] = 5  # everything is a person
        return array

    for module in detr, vitpose:
        monkeypatch.setattr(
            module, "open_weights", lambda _, __, dtype: weights.Weights(read, dtype)
        )
    for name, config in {"detr": stand_ins.DETR, "vitpose": stand_ins.VITPOSE}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
        (tmp_path / name / "model.safetensors").touch()
    return tmp_path
