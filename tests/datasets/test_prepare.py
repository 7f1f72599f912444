import concurrent.futures
import copy
import io
import pathlib
import shutil
import signal
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image

from rbpasta_jax import cli
from tfds_hicodet import frames, images
from tfds_hicodet.annotations import read_annotations
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare


@pytest.fixture
def tfds():
    import tensorflow_datasets as tfds

    # Otherwise a name that is not found would be looked up online.
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def pack(folder):
    archive = shutil.make_archive(folder, "gztar", folder.parent, folder.name)
    shutil.rmtree(folder)
    return pathlib.Path(archive)


def test_stores_what_the_files_say_in_their_order(own):
    dataset = own.prepare()
    (first, image), (second, _) = dataset.split("test")
    expected = read_annotations(own.folder / "instances_test.json")
    assert (first.name, second.name, first.size) == ("test_7.jpg", "test_3.jpg", (40, 30))
    assert image == own.image("test", 7).read_bytes()
    np.testing.assert_equal(first.pairs, expected.records[0].pairs)
    assert second.pairs.states.shape == (0, len(dataset.vocabulary.part_states))
    assert first.known_objects.tolist() == [1, 2]
    assert first.detections.objects.tolist() == [0, 2]
    assert first.detections.boxes[1].tolist() == [1, 2, 4, 6]
    assert second.detections.boxes.tolist() == [[30, 0, 40, 10]]
    assert first.poses.keypoints[0, 0].tolist() == [5, 6, 1]
    assert dataset.vocabulary.train_counts == (1, 1)
    assert dataset.vocabulary.rare == expected.vocabulary.rare
    split = copy.deepcopy(dataset.split("test"))  # as Grain's workers receive it
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda index: split[index % 2][0].name, range(200)))
    assert names == [first.name, second.name] * 100


def test_command_prints_the_audit(own, capsys):
    for split in "train", "test":
        own.set(f"instances_{split}.json", "annotation", 0, "boxes_o", 1, to=[31, 1, 45, 10])
    own.set("keypoints_test.json", 0, "bbox", to=[30, 0, 5, 5])
    own.set("detections_test.json", 0, "image_id", to=99)
    cli.main(["prepare", str(own.folder), "--data-dir", str(own.data_dir)])
    assert {
        "own: 2 classes (2 rare), 2 verbs, 3 objects, 8 part states",
        "images without pairs 1 1",
        "pairs without states 1 1",
        "pair boxes clipped 1 0",
        "pair boxes left over the edge 0 1",
        "people without a pose 0 2",
        "detections of other images or objects 0 1",
    } <= {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    dataset = own.prepare()
    assert [dataset.split(s)[0][0].pairs.object_boxes[1, 2] for s in ("train", "test")] == [40, 45]


def test_rebuilds_only_what_changed_and_fingerprints_content(own, tmp_path):
    before = own.prepare()
    built = (before.folder / "metadata.json").stat().st_mtime_ns
    assert (own.prepare().folder / "metadata.json").stat().st_mtime_ns == built
    moved = prepare(shutil.copytree(own.folder, tmp_path / "moved"), own.data_dir)
    assert moved.fingerprint("test") == before.fingerprint("test") != before.fingerprint("train")

    old_image = own.image("test", 3).read_bytes()
    Image.new("RGB", (40, 30), "red").save(own.image("test", 3))
    after = own.prepare()
    assert after.fingerprint("train") == before.fingerprint("train")
    assert after.fingerprint("test") != before.fingerprint("test")
    assert before.split("test")[1][1] == old_image  # a running job keeps its data
    own.set("detections_test.json", 0, "score", to=0.4)
    assert own.prepare().fingerprint("test") != after.fingerprint("test")
    next(after.folder.glob("*-train.array_record*")).write_bytes(b"")
    assert len(own.prepare().split("train")) == 2


def test_survives_a_kill_and_two_at_once(own):
    code = (
        "import os, pathlib, signal; from tfds_hicodet.prepare import prepare;"
        "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL);"
        f"prepare({str(own.folder)!r}, {str(own.data_dir)!r})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert list(own.data_dir.glob("*/*/*.partial"))
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: own.prepare(), range(2))
    assert first.split("train")[1][1] == second.split("train")[1][1]
    assert not list(own.data_dir.glob("*/*/*.partial"))


def test_needs_no_detections_poses_sizes_or_test_labels(own):
    for path in [*own.folder.glob("detections*"), *own.folder.glob("keypoints*")]:
        path.unlink()
    for key in "annotation", "size", "part_states":
        own.set("instances_test.json", key, to=...)
    dataset = own.prepare()
    assert not dataset.has_detections("test") and not dataset.has_poses("train")
    record = dataset.split("test")[0][0]
    assert (record.size, record.pairs.states.shape) == ((40, 30), (0, 8))


def test_one_file_for_both_splits_must_be_unambiguous(own):
    joints = [10, 10, 1.02, 20, 30, 0.5, *[0] * 45]
    poses = [
        {"image_id": "C:\\photos\\test_3.jpg", "keypoints": joints},
        {"image_id": "test_3.jpg", "keypoints": joints, "box": [1, 2, 3, 4]},
    ]
    dataset = own.prepare(keypoints=own.write("alphapose-results.json", poses))
    assert dataset.has_poses("test") and not dataset.has_poses("train")
    found = dataset.split("test")[1][0].poses
    assert found.boxes.tolist() == [[9, 8, 21, 32], [1, 2, 4, 6]]
    assert found.keypoints[0, :3, 2].tolist() == [1, 0.5, 0]
    with pytest.raises(InputError, match="entry 1: image_id 3 fits several images"):
        own.prepare(keypoints=own.set("alphapose-results.json", 0, "image_id", to=3))


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        ("detections_test", (0, "category_id"), 91, "detections_test.json: .*category_id"),
        ("detections_test", (1, "score"), 90, "entry 2: score must be from 0 to 1"),
        ("keypoints_test", (0, "keypoints"), [1] * 34, "keypoints must be 51"),
        ("keypoints_test", (0, "image_id"), 8, "nor any other names an image"),
        ("instances_test", ("size", 0), [30, 40], "test_7.jpg: .* 40x30 but .* 30x40"),
        ("instances_test", ("filenames", 1), "../../../x3.jpg", "lacks 1 of the 2 images"),
        ("instances_test", ("verbs", 0), "grab", "differ in 'verbs'"),
        ("instances_train", ("annotation", 0, "boxes_o", 0), [50, 1, 60, 9], "wholly outside"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(own, name, keys, value, message):
    own.set(f"{name}.json", *keys, to=value)
    with pytest.raises(InputError, match=message):
        own.prepare()
    assert [path.suffix for path in own.data_dir.glob("*/*")] in ([], [".lock"])


def test_own_numbering_is_not_taken_for_cocos(own):
    own.set("detections_test.json", 2, "category_id", to=3)
    audit = own.prepare().audit["test"]  # the cup's 47 shows that the ids are COCO's
    assert audit["objects_never_detected"] == ["impact_wrench"]
    own.set("detections_test.json", 0, "category_id", to=2)
    with pytest.raises(InputError, match=r"category_id 2 is 'bicycle' .* but 'cup'"):
        own.prepare()


def test_real_enlarged_photographs_keep_their_annotated_frame(shared_data):
    labels = read_annotations(shared_data / "hico_det/hake/hico-det-instance-level.tar.gz")
    paths = sorted((shared_data / "hico_det/images").glob("*train2015*"))
    assert len(paths) == 8
    for path in paths:
        record = labels.records[labels.names.index(path.name)]
        fitted, image, audit = frames.fit(record, str(path), is_test=False)
        assert audit["images_of_another_scale"] == [path.name] and image == path.read_bytes()
        np.testing.assert_equal((fitted.size, fitted.pairs), (record.size, record.pairs))


def test_sizes_are_compared_with_the_stored_pixels(own):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("CMYK", (50, 38)).save(own.image("train", 7))
    Image.new("RGB", (40, 30)).save(own.image("test", 7), exif=exif)
    Image.new("RGB", (30, 40)).save(own.image("test", 3), exif=exif)
    dataset = own.prepare()
    assert dataset.audit["train"]["images_of_another_scale"] == ["train_7.jpg"]
    assert dataset.split("train")[0][0].size == (40, 30)
    assert dataset.audit["test"]["images_turned_upright"] == ["test_3.jpg"]
    assert dataset.audit["test"]["images_in_stored_pixels"] == ["test_7.jpg"]
    assert [images.size(image, upright=False) for _, image in dataset.split("test")] == [
        (40, 30)
    ] * 2
    own.set("detections_train.json", 1, "bbox", to=[0, 0, 50, 38])
    with pytest.raises(InputError, match="Scale them to the annotated size"):
        own.prepare()


def test_truncated_image_is_named_inside_its_archive(own):
    own.image("train", 3).write_bytes(own.image("train", 3).read_bytes()[:-15])
    with pytest.raises(InputError, match=r"own\.tar\.gz/images/train/train_3\.jpg: .*cut short"):
        prepare(pack(own.folder), own.data_dir)


def test_official_archive_with_part_states_reaches_tfds(official, tmp_path, tfds):
    states, data_dir = tmp_path / "hake.json", tmp_path / "data"
    unpacked = prepare(official, tmp_path / "other", part_states=states)
    dataset = prepare(pack(official), data_dir, part_states=states)
    assert dataset.fingerprint("train") == unpacked.fingerprint("train")
    assert len(dataset.vocabulary.rare) == 138 and dataset.has_image_labels("test")
    (first, _), (second, _), _ = dataset.split("train")
    assert first.pairs.states[0, dataset.vocabulary.part_states.index(("hand", "hold"))]
    assert second.pairs.has_states.tolist() == [False, True]
    example = tfds.data_source("hico_det", data_dir=data_dir)["train"][1]
    assert example["image"].shape == (30, 40, 3)
    np.testing.assert_array_equal(example["pairs"]["object_boxes"], second.pairs.object_boxes)
    np.testing.assert_array_equal(example["pairs"]["states"], np.argwhere(second.pairs.states))


def test_tfds_builds_from_the_manual_download(official, tmp_path, tfds):
    manual = pack(official).parent
    shutil.copy(tmp_path / "hake.json", manual / "hico-det-training-set-instance-level.json")
    config = tfds.download.DownloadConfig(manual_dir=manual, try_download_gcs=False)
    source = tfds.data_source(
        "hico_det",
        data_dir=tmp_path / "data",
        download_and_prepare_kwargs={"download_config": config},
    )
    assert [len(example["pairs"]["classes"]) for example in source["test"]] == [1, 2, 0]
    assert len(source["train"].dataset_info.metadata["vocabulary"]["part_states"]) == 76


def test_bad_archives_are_named(own, tmp_path):
    archive = pack(own.folder)
    whole = archive.read_bytes()
    for data, message in (whole[:-40], "not a whole"), (b"<!DOCTYPE html>", "HTML page"):
        archive.write_bytes(data)
        with pytest.raises(InputError, match=rf"own\.tar\.gz is (an )?{message}"):
            prepare(archive, own.data_dir)


@pytest.mark.parametrize("name", ["../../../../outside/x", "{outside}/x", "link/x"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name.format(outside=outside)), io.BytesIO())
    with pytest.raises(InputError, match=r"a\.tar"):
        prepare(tmp_path / "a.tar", tmp_path / "data")
    assert not list(outside.iterdir())
