"""Processes, devices and the mesh. One device and a pod take the same path."""

import ipaddress
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rbpasta_jax import settings
from rbpasta_jax.pretrained import compiling
from rbpasta_jax.pretrained.cpu import has_fast_bfloat16, tune_cpu
from tfds_hicodet.errors import InputError

Item = TypeVar("Item")
AXES = ("data", "model")
_SMALLEST_SHARDED = 2**12  # smaller arrays cost more to exchange than to copy
_BARRIERS = itertools.count()
_LONGEST_WAIT_DAYS = 7  # a process that dies ends the wait through its heartbeat
_GATHER_BYTES = 2**26  # of device memory at a time


def start(config: settings.Cluster) -> None:
    """Joins the other processes, if the config names any. The default looks for none."""
    tune_cpu()
    if config.cpu_devices:
        jax.config.update("jax_num_cpu_devices", config.cpu_devices)
    timeouts: dict[str, Any] = dict.fromkeys(
        ("heartbeat_timeout_seconds", "shutdown_timeout_seconds"), config.heartbeat_seconds
    )
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    if config.coordinator:
        if not 0 <= config.process_id < config.processes:
            raise InputError("cluster.process_id must be from 0 to cluster.processes - 1.")
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        jax.distributed.initialize(
            config.coordinator,
            config.processes,
            config.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address(config.coordinator),
            **timeouts,
        )
    elif config.detect:
        jax.distributed.initialize(**timeouts)
    elif config.processes != 1:
        raise InputError("cluster.processes needs cluster.coordinator, as HOST:PORT of process 0.")
    wait_for_all("start")


def bind_address(coordinator: str) -> str | None:
    """Loopback stays loopback. Another address may be a NAT's or a service's, so JAX takes all."""
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdigit()):
        raise InputError(f"cluster.coordinator cannot be {coordinator!r}. Give HOST:PORT.")
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = host.lower().rstrip(".").rpartition(".")[2] == "localhost"
    return coordinator if is_loopback else None


def is_writer() -> bool:
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    """At the coordinator, since a collective gives up after 30 minutes on CPUs."""
    if jax.process_count() > 1:
        import orbax.checkpoint as ocp

        wait = ocp.multihost.get_barrier_sync_fn()
        wait(key=f"{name} {next(_BARRIERS)}", timeout_ms=_LONGEST_WAIT_DAYS * 86_400_000)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def rows_at_a_time() -> int:
    """For this host's devices. A CPU gains nothing from a batch, and would pay for its padding."""
    return jax.local_device_count() * (8 if on_accelerator() else 1)


def small_program_options() -> dict[str, Any]:
    """On the CPU, these compile the heads' hundreds of tiny kernels in a third of the time."""
    quick: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ <= (0, 10, 2):  # later versions lack the option
        quick["xla_cpu_use_fusion_emitters"] = False
    return compiling.OPTIONS if on_accelerator() else quick


def compute_dtype(name: str, *, pretrained: bool = True) -> Any:
    """Trained weights stay float32 whatever this returns. Small heads gain nothing on a CPU."""
    if name == "auto":
        is_faster = on_accelerator() or (pretrained and has_fast_bfloat16())
        return jnp.bfloat16 if is_faster else jnp.float32
    return jnp.dtype(name).type


def make_mesh(model_axis: int) -> Mesh:
    if jax.device_count() % model_axis:
        raise InputError(
            f"cluster.model_axis={model_axis} must divide {jax.device_count()} devices."
        )
    shape = (jax.device_count() // model_axis, model_axis)
    return jax.make_mesh(shape, AXES, axis_types=(AxisType.Auto,) * 2)


def local_mesh() -> Mesh:
    """This host's devices, for work that needs no other host."""
    return Mesh(np.array(jax.local_devices())[:, None], AXES)


def row_sharding(mesh: Mesh) -> NamedSharding:
    """Every device computes on its own rows; the model axis only divides the storing of weights."""
    return NamedSharding(mesh, PartitionSpec(AXES))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_sharding(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """Splits the longest axis that the model axis divides."""
    axes = [axis for axis, size in enumerate(shape) if size % mesh.shape["model"] == 0]
    if mesh.shape["model"] == 1 or not axes or math.prod(shape) < _SMALLEST_SHARDED:
        return replicated(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * max(axes, key=shape.__getitem__), "model"))


def shard_weights(tree: Any, mesh: Mesh) -> Any:
    """Every host must hold the same values."""

    def shard(leaf: Any) -> jax.Array:
        values = np.asarray(leaf)
        sharding = weight_sharding(mesh, values.shape)
        return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)

    return jax.tree.map(shard, tree)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Every host must hold the same values."""
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(leaf.shape, replicated(mesh), leaf.__getitem__),
        tree,
    )


def local_rows(mesh: Mesh, rows: int) -> list[int]:
    """The rows of a batch that this host has to read."""
    slices = row_sharding(mesh).addressable_devices_indices_map((rows,)).values()
    return sorted({row for index in slices if index for row in range(rows)[index[0]]})


def to_host(tree: Any) -> Any:
    """A whole copy on every host. All hosts must call it."""
    if jax.process_count() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    """This host's stretch of the work."""
    first, last = (len(items) * (jax.process_index() + i) // jax.process_count() for i in (0, 1))
    return items[first:last]


def gather(tree: Any) -> list[Any]:
    """Every host's dictionaries and lists of arrays, passed through the devices in pieces."""
    if jax.process_count() == 1:
        return [tree]
    wait_for_all("gather")
    data = serialization.msgpack_serialize(tree)
    # Two digits, because JAX would cut a 64-bit length to 32.
    digits = multihost_utils.process_allgather(np.array(divmod(len(data), 2**30), np.int32))
    lengths = [int(high) * 2**30 + int(low) for high, low in digits]
    step = max(min(_GATHER_BYTES // jax.process_count(), max(lengths)), 1)
    pieces = [
        multihost_utils.process_allgather(np.frombuffer(data[i : i + step].ljust(step), np.uint8))
        for i in range(0, max(lengths), step)
    ]
    return [
        serialization.msgpack_restore(b"".join(piece[host].tobytes() for piece in pieces)[:n])
        for host, n in enumerate(lengths)
    ]
