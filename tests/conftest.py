import pathlib
import types

import hypothesis
import pytest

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
        return load_config("demo", [*tiny_options, *(f"--config.{item}" for item in overrides)])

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
