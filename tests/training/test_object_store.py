"""Our own files under gs://, on an in-memory file system."""

import json
import types

import jax
import numpy as np
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem

from rbpasta_jax.data.folders import cache_dir, keep_compiled
from rbpasta_jax.settings import Settings
from rbpasta_jax.stages.cache import cached
from rbpasta_jax.storage import saved_model
from rbpasta_jax.training import workdir
from rbpasta_jax.training.events import EventWriter
from tfds_hicodet import locks
from tfds_hicodet.errors import InputError


class Bucket(MemoryFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(epath.backend.fsspec_backend, "fs", lambda path: Bucket())
    return workdir.absolute(f"gs://bucket/{tmp_path.name}")


class Once:
    name, version = "once", 1

    def __init__(self):
        self.answers = [[(np.array([69]),)]]

    def fingerprint(self):
        return None

    def __call__(self, inputs):
        return self.answers.pop()


def test_the_cache(bucket):
    stage = Once()
    assert [cached(stage, ["a"], bucket / "cache")[0][0].tolist() for _ in "12"] == [[69]] * 2


def test_a_bucket_does_not_become_the_compilation_cache(bucket, tiny_config, monkeypatch):
    data, updates = Settings.of(tiny_config(f"data.cache_dir={bucket}")).data, {}
    config = types.SimpleNamespace(
        values={"jax_compilation_cache_dir": None}, update=updates.__setitem__
    )
    with monkeypatch.context() as patch:
        patch.setattr(jax, "config", config)
        keep_compiled(data)
    assert updates["jax_compilation_cache_dir"] == f"{data.dir}/rbpasta/compiled"
    assert cache_dir(data) == bucket


def test_the_model_the_identity_and_the_events(bucket, demo_run):
    saved_model.save(model := saved_model.load(demo_run.workdir), bucket / "model")
    np.testing.assert_array_equal(saved_model.load(bucket).rules, model.rules)
    workdir.claim(bucket, {"seed": 3}, None)
    assert json.loads((bucket / "run.json").read_text())["seed"] == 3
    events = EventWriter(bucket)
    events.write({"step": 1, "some_loss": 2.0})
    events.close()
    (written,) = (path for path in bucket.iterdir() if path.name.startswith("events"))
    assert b"some_loss" in written.read_bytes()


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    with workdir.exclusive(bucket):
        with pytest.raises(InputError, match="another job"), workdir.exclusive(bucket):
            pass
        abandoned = (bucket / ".lock").read_text()
    (bucket / ".lock").write_text(abandoned)
    with workdir.exclusive(bucket):
        assert (bucket / ".lock").read_text() != abandoned
