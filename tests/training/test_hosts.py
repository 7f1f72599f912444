"""How hosts meet, on mocks."""

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from rbpasta_jax import cluster
from rbpasta_jax.settings import Settings
from rbpasta_jax.training import splits
from tfds_hicodet.errors import InputError


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.2", "[::1]", "localhost", "a.LOCALHOST."])
def test_loopback_stays_loopback(host):
    assert cluster.bind_address(f"{host}:1234") == f"{host}:1234"


@pytest.mark.parametrize("host", ["192.0.2.1", "trainer-0.invalid", "localhost.invalid"])
def test_an_address_that_others_dial_is_not_bound(host):
    assert cluster.bind_address(f"{host}:1234") is None


@pytest.mark.parametrize("address", ["localhost", ":1234", "localhost:port"])
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(InputError, match="Give HOST:PORT"):
        cluster.bind_address(address)


@pytest.fixture
def events(tiny_config, monkeypatch):
    """What the second of two hosts does, in order."""
    done = []

    def barrier(key, timeout_ms):
        done.append("long barrier" if timeout_ms >= 86_400_000 else "short barrier")

    def allgather(array):
        done.append("collective")
        return np.stack([array, array])

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(ocp.multihost, "get_barrier_sync_fn", lambda: barrier)
    monkeypatch.setattr(cluster.multihost_utils, "process_allgather", allgather)
    monkeypatch.setattr(splits, "prepare", lambda *_, **__: done.append("open"))
    return done


def test_hosts_wait_for_the_dataset_at_the_coordinator(events, tiny_config):
    splits.open_dataset(Settings.of(tiny_config()).data)
    assert events == ["long barrier", "open"]


def test_hosts_meet_at_the_coordinator_before_they_exchange_results(events):
    assert cluster.gather({"own": [1]}) == [{"own": [1]}] * 2
    assert events[0] == "long barrier" and set(events[1:]) == {"collective"}
