"""What makes JAX faster on a CPU. Imports no JAX."""

import ctypes
import gc
import pathlib
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def has_fast_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 faster than float32. Known only for x86 under Linux."""
    try:
        return "avx512_bf16" in pathlib.Path("/proc/cpuinfo").read_text()
    except OSError:
        return False


def tune_cpu() -> None:
    """Makes glibc reuse freed memory. Call it before JAX starts its threads.

    XLA allocates a call's scratch space afresh. By default glibc maps a block that large from the
    kernel and returns it afterwards, so every call pays a page fault for each 4 kB of it.
    Python also seeks cycles less often, since importing and tracing make objects by the million.
    """
    gc.set_threshold(200_000)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_ARENA_MAX, 1)  # other arenas map whatever exceeds 64 MB
