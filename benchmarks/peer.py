"""Times our code and transformers in turns on the same photographs.

transformers runs in a process of its own, with its default settings and its own peak memory.
Neither side calls `tune_cpu`, as a user's program does not: it would speed up both.
"""

import argparse
import concurrent.futures
import functools
import importlib.util
import multiprocessing
import pathlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rbpasta_jax.pretrained.cpu import has_fast_bfloat16
from tfds_hicodet.errors import InputError

Work = Callable[[pathlib.Path], Any]


class Time(NamedTuple):
    seconds: float
    processor_seconds: float


def add_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16"),
        default="bfloat16" if has_fast_bfloat16() else "float32",
        help="ours; transformers keeps its default, float32",
    )


def photographs(data: pathlib.Path) -> list[pathlib.Path]:
    folder = data / "vcoco_photos" / "images" / "test"
    if not (paths := sorted(folder.glob("*.jpg"))):
        raise InputError(f"{folder} holds no photographs. Give their data folder with --data.")
    return paths


def time_beside(
    ours: Work, paths: Sequence[pathlib.Path], build_peer: Callable[..., Work], *options: Any
) -> dict[str, Any]:
    """Median seconds for an image; the peer's only with the parity extra.

    Processor seconds, summed over threads, are the ones to trust on a busy machine.
    """
    times, peer_times = [], []
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for path in paths:
            times.append(timed(ours, path))
            if importlib.util.find_spec("transformers"):
                peer_times.append(pool.submit(_time_peer, build_peer, options, path).result())
    result: dict[str, Any] = {"allocator": "untuned on both sides"}
    for clock in Time._fields:
        result[f"{clock}_per_image"] = median = _median(times, clock)
        if peer_times:
            result[f"transformers_{clock}_per_image"] = peer = _median(peer_times, clock)
            result[f"speedup_in_{clock}"] = peer / median
    return result


def timed(work: Work, path: pathlib.Path) -> Time:
    start, processor_start = time.perf_counter(), time.process_time()
    work(path)
    return Time(time.perf_counter() - start, time.process_time() - processor_start)


def _median(times: Sequence[Time], clock: str) -> float:
    return statistics.median(getattr(each, clock) for each in times)


def _time_peer(build: Callable[..., Work], options: tuple[Any, ...], path: pathlib.Path) -> Time:
    import torch

    with torch.inference_mode():
        return timed(_built(build, options), path)


@functools.cache
def _built(build: Callable[..., Work], options: tuple[Any, ...]) -> Work:
    return build(*options)
