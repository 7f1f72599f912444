import os
import subprocess
import sys

import pytest

from rbpasta_jax import cli
from tests.stand_ins import read_rows


@pytest.mark.slow
def test_an_export_finds_people_in_a_photograph_offline(demo_run, shared_data, tmp_path):
    cli.main(["export", f"--workdir={demo_run.workdir}", f"--output={tmp_path / 'model'}"])
    photograph = shared_data / "hico_det/images/HICO_train2015_00000019.jpg"
    command = ["predict", photograph, "--workdir=model", "--output=out"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    subprocess.run(
        [sys.executable, "-m", "rbpasta_jax.cli", *command], cwd=tmp_path, env=offline, check=True
    )
    assert "backpack" in {row["object"] for row in read_rows(tmp_path / "out/predictions.csv")}
