"""Real processes: several devices, several hosts, and signals."""

import random
import shutil
import signal
import time

import pytest

from rbpasta_jax import run
from tests.stand_ins import SMALL, assert_close


def test_two_processes_match_one_and_their_checkpoint_resumes_anywhere(
    demo_run, launch, launch_pair, tmp_path
):
    """Its 31 test images divide among neither the hosts nor the devices."""
    own_cache = f"data.cache_dir={tmp_path / 'cache'}"
    jobs = launch_pair(tmp_path / "four", own_cache)
    for job in jobs:
        assert_close(job.finish(), demo_run.metrics)
    assert "Default mAP" in jobs[0].log.read_text() and "Default mAP" not in jobs[1].log.read_text()

    shutil.rmtree(tmp_path / "four/checkpoints/60")
    one, eight = (shutil.copytree(tmp_path / "four", tmp_path / name) for name in ("one", "eight"))
    job = launch(eight, "cluster.cpu_devices=8", "cluster.model_axis=4")
    assert_close(run.train_and_evaluate(demo_run.config, one, report=False), demo_run.metrics)
    assert_close(job.finish(), demo_run.metrics)
    assert "Resuming training at step 40" in job.log.read_text()


def test_sigterm_saves_and_the_rerun_is_identical(demo_run, launch, tmp_path):
    job = launch(tmp_path / "run", "train.checkpoint_every=1000")
    job.wait_until(lambda: "step/s" in job.log.read_text())
    job.process.send_signal(signal.SIGTERM)
    assert job.process.wait(200) == 128 + signal.SIGTERM
    assert list((tmp_path / "run/checkpoints").glob("[0-9]*"))
    assert run.train_and_evaluate(demo_run.config, job.workdir, report=False) == demo_run.metrics


@pytest.mark.slow
def test_two_processes_survive_sigterm_in_both_phases_and_after_resumes(
    tiny_config, launch_pair, tmp_path
):
    """A checkpoint at every step makes each signal arrive during a save."""

    def latest(phase):
        return max(
            (int(p.name) for p in (workdir / phase).glob("*") if p.name.isdigit()), default=0
        )

    options, workdir = ("train.pretrain_steps=10", "train.steps=20", *SMALL), tmp_path / "run"
    unbroken = run.train_and_evaluate(tiny_config(*options), tmp_path / "whole", report=False)
    options += ("train.checkpoint_every=1", "cluster.cpu_devices=1", "cluster.model_axis=1")
    for phase, victims in (
        ("pretraining/checkpoints", [1]),
        ("checkpoints", [0]),
        ("checkpoints", [0, 1]),
    ):
        before, jobs = latest(phase), launch_pair(workdir, *options)
        jobs[0].wait_until(lambda phase=phase, before=before: latest(phase) > before)
        for victim in victims:
            jobs[victim].process.send_signal(signal.SIGTERM)
        assert [job.process.wait(30) for job in jobs] == [128 + signal.SIGTERM] * 2
        assert f"Stopping on SIGTERM at step {latest(phase)}." in jobs[0].log.read_text()
    stopped, jobs = latest("checkpoints"), launch_pair(workdir, *options)
    for job in jobs:
        assert_close(job.finish(), unbroken)
    assert stopped < 20 and f"Resuming training at step {stopped} " in jobs[0].log.read_text()


# What appears on disk as each phase starts, and roughly how many seconds the phase then lasts.
PHASES = {
    "preparation": ("data/prepared_hoi/*/*", 0.3),
    "extraction": ("data/rbpasta/features-*", 1.0),
    "training": ("run/checkpoints/20", 0.6),
    "saving": ("run/checkpoints/40*tmp*", 0.1),
}


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s > 0)) for s in range(5)]
)
def test_sigkill_in_each_phase_then_the_same_command_gives_the_same_metrics(
    demo_run, launch, tmp_path, scratch, seed, monkeypatch
):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(scratch / "data/rbpasta/compiled"))
    rng, own_data = random.Random(seed), f"data.dir={tmp_path / 'data'}"
    for phase, (marker, seconds) in PHASES.items():
        job = launch(tmp_path / "run", own_data)
        job.wait_until(lambda marker=marker: any(tmp_path.glob(marker)))
        time.sleep(rng.random() * seconds)
        job.process.kill()
        assert job.process.wait() == -signal.SIGKILL, phase
        if phase == "training":  # or the next job might have no save left to be killed in
            for later in tmp_path.glob("run/checkpoints/[46]0*"):
                shutil.rmtree(later)
    assert launch(tmp_path / "run", own_data).finish() == demo_run.metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "sent"), [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_when_one_process_ends_the_other_follows_and_a_restart_finishes(
    demo_run, launch_pair, tmp_path, victim, sent
):
    jobs = launch_pair(tmp_path / "run")
    marker = "run/checkpoints/20" + "*" * (sent == signal.SIGTERM)
    jobs[victim].wait_until(lambda: any(tmp_path.glob(marker)))
    jobs[victim].process.send_signal(sent)
    assert all(job.process.wait(90) != 0 for job in jobs)
    if sent == signal.SIGTERM:
        assert "Stopping on SIGTERM" in jobs[0].log.read_text()
    jobs = launch_pair(tmp_path / "run")
    for job in jobs:
        assert_close(job.finish(), demo_run.metrics)
    assert "Resuming" in jobs[0].log.read_text()
