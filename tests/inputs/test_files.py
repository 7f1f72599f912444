import concurrent.futures
import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from rbpasta_jax.detection.photographs import list_photographs
from tfds_hicodet import files, locks
from tfds_hicodet.errors import InputError


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["in.csv"], "one of the inputs"),
        (["soft.csv"], "one of the inputs"),
        (["hard.csv"], "one of the inputs"),
        (["model/../in.csv"], "one of the inputs"),
        (["model/weights"], "one of the inputs"),
        (["new.csv", "./new.csv"], "two outputs"),
        (["model"], "is a folder"),
    ],
)
def test_outputs_spare_the_inputs(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    for name in "in.csv", "old.csv", "model/weights":
        (tmp_path / name).touch()
    os.symlink("in.csv", "soft.csv")
    os.link("in.csv", "hard.csv")
    inputs = ["in.csv", None, "model"]
    files.check_outputs(["old.csv", "model/new", None, os.devnull, os.devnull], inputs)
    with pytest.raises(InputError, match=message):
        files.check_outputs(outputs, inputs)


def test_only_a_killed_jobs_scratch_is_removed(tmp_path):
    code = (
        "import os, sys; from tfds_hicodet import files\n"
        "with files.scratch_folder(sys.argv[1]): os.kill(os.getpid(), 9)"
    )
    with files.scratch_folder(tmp_path) as live:
        subprocess.run([sys.executable, "-c", code, tmp_path])
        assert len(list(tmp_path.iterdir())) == 2
        (tmp_path / "mine.partial").mkdir()
        with files.scratch_folder(tmp_path):
            pass
        assert {*tmp_path.iterdir()} == {live.parent, tmp_path / "mine.partial"}
    assert os.listdir(tmp_path) == ["mine.partial"]


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK], ids=["flock", "lustre", "nfs"])
def lock(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no locks here")

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    return tmp_path / "lock"


def test_a_live_holder_is_refused_and_a_dead_one_is_not(lock):
    lock.touch()
    lock.with_suffix(".lease").write_text(f"{time.time() - 2.5} killed")
    with locks.hold(lock, wait=False), pytest.raises(locks.Busy), locks.hold(lock, wait=False):
        pass


def test_waiting_jobs_take_turns(lock):
    events = []

    def job(number):
        with locks.hold(lock, wait=True):
            events.append(number)
            time.sleep(0.1)
            events.append(number)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(job, range(3)))
    assert events[::2] == events[1::2] and len(events) == 6


def test_links_are_followed_once_and_numbers_sort_by_value(tmp_path):
    for name in "in/f10.jpg", "in/F9.HEIC", "far/g.png", "beside.jpg":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for link, target in ("in/x", "far"), ("in/y", "far"), ("far/back", "in"), ("in/up", "."):
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "in/self").symlink_to("self")
    assert list(list_photographs([tmp_path / "in"])) == ["F9.HEIC", "f10.jpg", "g.png"]
