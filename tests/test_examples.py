"""Each example trains the demo with a piece of its own, from another folder."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

from rbpasta_jax import cli, main
from tests.stand_ins import SMALL, flags, read_rows
from tfds_hicodet.errors import InputError

ROOT = pathlib.Path(__file__).resolve().parents[1]
PIECES = {
    "reasoner": "strongest_part",
    "loss": "sparse_attention",
    "factor": "nearness",
    "backbone": "patches",
}


@pytest.mark.parametrize(("kind", "name"), PIECES.items())
def test_an_example_trains_and_predicts(
    tiny_config, tiny_options, tiny_source, own_pieces, tmp_path, monkeypatch, kind, name
):
    monkeypatch.chdir(tmp_path)
    config = f"--config={shutil.copy(ROOT / f'examples/own_{kind}.py', 'own.py')}"
    small = flags(*SMALL) if kind != "factor" else []  # a factor shares the demo's compilation
    main.main([config, "--workdir=run", *tiny_options, *small])
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["default"]["full"] > metrics["untrained"]["default"]["full"] + 20
    assert name in (tmp_path / "run/model/rbpasta.json").read_text()
    assert name in {"loss": metrics["history"][-1], "factor": metrics["fusion"]}.get(kind, [name])

    given = [f"--{own}={tiny_source}/{own}_test.json" for own in ("detections", "keypoints")]
    command = ["predict", f"{tiny_source}/images/test", "--workdir=run", "--output=out", *given]
    command += ["--top=1000", "--no-drawings"]
    del getattr(own_pieces, kind).pieces[name]
    if kind != "loss":  # which predicting has no use for
        with pytest.raises(SystemExit, match=rf"@register\.{kind}\('{name}'\) as --config"):
            cli.main(command)
        command.append(config)
    cli.main(command)
    ours, theirs = (read_rows(tmp_path / own / "predictions.csv") for own in ("out", "run"))
    scores = [sorted(float(row["score"]) for row in rows) for rows in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=1e-3)


def test_a_new_process_in_another_folder_holds_few_files_open(demo_run, tiny_options, tmp_path):
    """It prepares and caches 121 photographs, so one open file for each would pass the limit."""
    command = [sys.executable, "-m", "rbpasta_jax.main", f"--config={ROOT}/examples/own_factor.py"]
    command += [*tiny_options, "--config.data.dir=data"]
    compiled = {"JAX_COMPILATION_CACHE_DIR": f"{demo_run.config.data.dir}/rbpasta/compiled"}
    done = subprocess.run(
        ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh", *command],
        cwd=tmp_path,
        env=compiled | os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    metrics = json.loads((tmp_path / "runs/own_factor/metrics.json").read_text())
    assert "nearness" in metrics["fusion"] and metrics["history"] == demo_run.metrics["history"]


def test_a_built_in_name_cannot_be_taken(own_pieces):
    with pytest.raises(InputError, match="'linear' is built in"):
        own_pieces.reasoner("linear")(object)
