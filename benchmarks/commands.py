"""Times each command on a usual input and on one ten times as large, each in a new process."""

import argparse
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from PIL import Image

from tfds_hicodet.errors import InputError

_CYCLIST = "hico_det/images/HICO_train2015_00001538.jpg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", help="rows to time")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, dict[str, Any]] = {}
    for scale in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            for name, module, words in _jobs(arguments.data, pathlib.Path(folder), scale):
                if name in (arguments.only or [name]):
                    results.setdefault(name, {})[f"x{scale}"] = time_command(*words, module=module)
    return results


def time_command(*words: Any, module: str = "cli") -> dict[str, float]:
    # A child's ru_maxrss starts from its parent's, so the child reports its own high-water mark.
    program = (
        f"from rbpasta_jax.{module} import main; main(); print(open('/proc/self/status').read())"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)], capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise InputError(f"rbpasta {words[0]} failed: {done.stderr[-500:]}")
    return {"seconds": seconds, "memory_mb": int(done.stdout.split("VmHWM:")[1].split()[0]) / 1024}


def _jobs(
    data: pathlib.Path, folder: pathlib.Path, scale: int
) -> Iterator[tuple[str, str, list[Any]]]:
    from rbpasta_jax.data.demo import write_demo

    photographs = sorted((data / "vcoco_photos/images/test").iterdir())[-6 * scale :]
    yield "predict", "cli", ["predict", *photographs, f"--output={folder}/photographs"]
    yield "detect", "cli", ["detect", *photographs, f"--output={folder}/found.json"]
    write_pan(data / _CYCLIST, folder / "clip.mp4", seconds=3 * scale)
    yield "video", "cli", ["predict", folder / "clip.mp4", f"--output={folder}/video"]

    source = write_demo(folder / "demo", train_images=240 * scale, test_images=80 * scale)
    yield "prepare", "cli", ["prepare", source, f"--data-dir={folder}"]
    demo = [f"--config.data.source={source}", f"--config.data.dir={folder}"]
    yield "main", "main", [*demo, f"--config.train.steps={200 * scale}", f"--workdir={folder}/run"]
    yield (
        "rules mine",
        "cli",
        [
            "rules",
            "mine",
            f"--annotations={source}/instances_train.json",
            f"--output={folder}/r.csv",
        ],
    )
    yield (
        "export",
        "cli",
        [
            "export",
            "--find",
            *(f"verb{i} bicycle" for i in range(5 * scale)),
            f"--output={folder}/model",
        ],
    )


def write_pan(photograph: pathlib.Path, path: pathlib.Path, seconds: int, rate: int = 25) -> None:
    """A window that sweeps across the photograph every three seconds."""
    pixels = np.asarray(Image.open(photograph).convert("RGB"))
    height, width = pixels.shape[0] // 2 * 2, int(pixels.shape[1] * 0.4) * 2
    with av.open(path, "w") as clip:
        stream: Any = clip.add_stream("h264", rate, width=width, height=height)
        for frame in range(seconds * rate):
            left = round((pixels.shape[1] - width) * abs(1 - frame / (3 * rate) % 2))
            window = np.ascontiguousarray(pixels[:height, left : left + width])
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(window)))
        clip.mux(stream.encode())
