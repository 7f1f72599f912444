"""Tells every process, after the same step, that one of them was sent SIGTERM.

JAX's own sync point is not used: Orbax consumes it during a save, and it needs every step number.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool

from rbpasta_jax import cluster

_signalled = threading.Event()


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Within it, SIGTERM waits for `anywhere` to report it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _signalled.clear()
    previous = signal.signal(signal.SIGTERM, lambda *_: _signalled.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def anywhere(mesh: Mesh, after: jax.Array) -> Bool[Array, ""]:
    """Every host must ask at the same point. The answer is ready no sooner than `after`."""
    own = np.full(len(mesh.local_devices), _signalled.is_set())
    return jax.make_array_from_process_local_data(cluster.row_sharding(mesh), own).any() | (
        after < 0
    )
