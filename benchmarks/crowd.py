"""A crowd and a long list of phrases, each at a usual size and at ten times that.

Boxes are given and there is no SigLIP, whose cost is one view a person and two texts a new phrase.
"""

import argparse
import concurrent.futures
import multiprocessing
import pathlib
import time
from typing import Any

import numpy as np

SIZES = (12, 1), (120, 1), (4, 500), (4, 5000), (128, 500)  # people, and verbs on one object


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return {f"{n} people, {k} verbs": pool.submit(_time, n, k).result() for n, k in SIZES}


def _time(people: int, verbs: int) -> dict[str, float]:
    from rbpasta_jax import Predictor

    predictor = Predictor(find=[f"v{i} bicycle" for i in range(verbs)], caption_model="")
    rows = ("person", 0), ("bicycle", 50)
    boxes = [(name, (30 * i, y, 30 * i + 25, y + 80)) for i in range(people) for name, y in rows]
    start = time.perf_counter()
    predictor(np.zeros((200, 30 * people, 3), np.uint8), boxes)
    seconds, status = time.perf_counter() - start, pathlib.Path("/proc/self/status").read_text()
    return {"seconds": seconds, "memory_mb": int(status.split("VmHWM:")[1].split()[0]) / 1024}
