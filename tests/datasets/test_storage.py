import copy
import errno
import fcntl
import json
import os
import resource
import subprocess
import sys

import pytest

from rbpasta_jax import cli
from rbpasta_jax.data.demo import write_demo
from tfds_hicodet import assembly, locks
from tfds_hicodet.dataset import Dataset
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare


def refuse(number):
    def call(*_, **__):
        raise OSError(number, os.strerror(number))

    return call


def flip(path, marker, *, unnoticed):
    data, stat = bytearray(path.read_bytes()), path.stat()
    data[marker(data)] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns + (not unnoticed)))


def test_damage_is_built_again_or_named_and_then_built_again(own):
    good = own.prepare()
    image, shard = good.split("train")[0][1], next(good.folder.glob("*-train.array_record*"))
    flip(shard, lambda _: 300, unnoticed=False)
    assert own.prepare().split("train")[0][1] == image
    flip(good.folder / "metadata.json", lambda data: data.index(b"hold"), unnoticed=True)
    assert own.prepare().vocabulary == good.vocabulary
    flip(shard, lambda _: 300, unnoticed=True)
    with pytest.raises(InputError, match=f"{good.folder} is damaged"):
        own.prepare().split("train")[0]
    assert own.prepare().split("train")[0][1] == image


def test_a_worker_is_not_given_a_rebuilt_dataset(own):
    split = own.prepare().split("test")
    own.set("detections_test.json", 0, "score", to=0.4)
    own.prepare()
    with pytest.raises(InputError, match="built again while in use"):
        copy.deepcopy(split)


def test_opening_imports_no_module_that_the_folder_names(own, tmp_path, monkeypatch):
    folder = own.prepare().folder
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    features = json.loads((folder / "features.json").read_text())
    features["pythonClassName"] = "planted.Features"
    (folder / "features.json").write_text(json.dumps(features))
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"features": features}))
    assert Dataset(folder, "own").split("test")[-1][0].name == "test_3.jpg"


def test_a_read_only_folder_serves_what_it_has(own, monkeypatch):
    fingerprint = own.prepare().fingerprint("test")
    own.image("test", 3).chmod(0o444)
    monkeypatch.setattr(locks, "open", refuse(errno.EROFS), raising=False)  # root ignores modes
    assert own.prepare().fingerprint("test") == fingerprint
    own.set("detections_test.json", 0, "score", to=0.4)
    with pytest.raises(InputError, match=r"Read-only.*another data folder"):
        own.prepare()


def test_needs_no_flock_links_or_renamed_folders(official, tmp_path, monkeypatch):
    def files_only(move):
        return lambda old, new: (refuse(errno.ENOTSUP) if os.path.isdir(old) else move)(old, new)

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    monkeypatch.setattr(fcntl, "flock", refuse(errno.ENOSYS))
    for name in "symlink", "link":
        monkeypatch.setattr(os, name, refuse(errno.EPERM))
    for name in "rename", "replace":
        monkeypatch.setattr(os, name, files_only(getattr(os, name)))
    assert len(prepare(official, tmp_path / "data").split("test")) == 3
    for count in 3, 2:
        demo = write_demo(tmp_path / "demo", train_images=9, test_images=count)
        assert len(prepare(demo, tmp_path / "data").split("test")) == count


def test_a_large_dataset_keeps_few_files_open(tmp_path, monkeypatch):
    from tfds_hicodet import builders

    monkeypatch.setattr(builders, "SHARD_BYTES", 1)
    source = write_demo(tmp_path / "demo", train_images=70, test_images=1)
    before = len(os.listdir("/dev/fd"))
    split = prepare(source, tmp_path / "data").split("train")
    assert [record.name[-6:-4] for record, _ in split] == [f"{n:02}" for n in range(70)]
    assert len(os.listdir("/dev/fd")) - before <= builders.MAX_SHARDS + 1


def test_a_full_disk_gives_one_line_and_leaves_nothing(own):
    command = [sys.executable, "-m", "rbpasta_jax.cli", "prepare", own.folder]
    done = subprocess.run(
        [*command, "--data-dir", own.data_dir],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "free some space" in line
    assert [path.suffix for path in own.data_dir.glob("*/*")] == [".lock"]


def test_ctrl_c_gives_one_line(own, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(assembly, "assemble", interrupt)
    with pytest.raises(SystemExit, match="130"):
        cli.main(["prepare", str(own.folder), "--data-dir", str(own.data_dir)])
    assert capsys.readouterr().err == "Interrupted.\n"


@pytest.mark.parametrize(
    "command",
    [
        "rules mine --annotations instances_test.json --output instances_train.json",
        "rules mine --dataset . --output detections_test.json",
        "rules average none mine.csv --output mine.csv",
        "evaluate p.csv --annotations instances_test.json --unseen mine.csv --output mine.csv",
        "evaluate p.csv --annotations instances_test.json --output instances_train.json",
    ],
)
def test_no_command_writes_over_an_input(own, monkeypatch, command):
    monkeypatch.chdir(own.folder)
    (own.folder / "mine.csv").touch()
    with pytest.raises(SystemExit, match="one of the inputs"):
        cli.main(command.split())
