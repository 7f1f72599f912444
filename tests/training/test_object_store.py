"""Our own files under gs://, on an in-memory file system."""

import json

import numpy as np
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from rbpasta_jax.data.store import Store

from rbpasta_jax.inference.saved_model import SavedModel
from rbpasta_jax.training import workdir
from rbpasta_jax.training.events import EventWriter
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


def test_the_cache(bucket):
    store = Store(
        bucket / "cache", 70, (0,), lambda indices: [(np.array([i]),) for i in indices], ""
    )
    assert store[69][0].tolist() == [69]
    assert sorted(path.name for path in store.folder.iterdir()) == ["00000000.zip", "00000064.zip"]


def test_the_model_the_identity_and_the_events(bucket, demo_run):
    SavedModel.load(demo_run.workdir).save(bucket / "model")
    assert SavedModel.load(bucket).fusion == demo_run.metrics["fusion"]
    workdir.check_identity(bucket, {"seed": 3})
    assert json.loads((bucket / "run.json").read_text())["seed"] == 3
    events = EventWriter(bucket)
    events.write({"step": 1, "some_loss": 2.0})
    events.close()
    (written,) = (path for path in bucket.iterdir() if path.name.startswith("events"))
    assert b"some_loss" in written.read_bytes()


def test_a_live_lease_is_refused_and_a_dead_one_is_taken_over(bucket, monkeypatch):
    monkeypatch.setattr(workdir, "LEASE_SECONDS", 3)
    with workdir.exclusive(bucket):
        with pytest.raises(InputError, match="another job"), workdir.exclusive(bucket):
            pass
        abandoned = (bucket / ".lock").read_text()
    (bucket / ".lock").write_text(abandoned)
    with workdir.exclusive(bucket):
        assert (bucket / ".lock").read_text() != abandoned
