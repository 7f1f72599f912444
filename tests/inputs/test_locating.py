"""Boxes land on the photograph that was labelled, or on none."""

import base64
import json
import pathlib
import shutil
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbpasta_jax import cli
from tests.inputs.exports import (
    box,
    cvat,
    frame,
    label_studio,
    labelme,
    notes,
    picture,
    pictures,
    region,
    relation,
    shape,
    task,
)
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats import coco_results
from tfds_hicodet.labelling.export import Export
from tfds_hicodet.prepare import prepare

HEADER = "image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2,split\n"
GROUP = box("person", 0), box("cup", 9, verb="hold")
SHAPES = shape("person", 0), shape("cup", 9, description="hold")
RESULTS = region("a", "person"), region("b", "cup", 50), relation("hold")


def in_sheet(folder, *paths, splits=None):
    rows = zip(paths, splits or [""] * len(paths), strict=True)
    text = "".join(f"{path},hold,cup,1,2,3,4,5,6,7,8,{split}\n" for path, split in rows)
    (folder / "labels.csv").write_text(HEADER + text)
    return folder / "labels.csv"


def in_cvat(folder, *paths):
    return cvat(folder, *(frame(path, *GROUP) for path in paths)) / "annotations.xml"


def in_label_studio(folder, *paths):
    return uploaded(folder, *(f"/data/local-files/?d=photos/{path}" for path in paths))


def in_labelme(folder, *paths):
    for path in paths:
        labelme(folder / "json" / f"{path[:-4]}.json", *SHAPES)
    return folder


def uploaded(folder, *addresses):
    return label_studio(folder, *(task(*RESULTS, image=address) for address in addresses))


def found(source, under, images=None):
    photographs = Export.find(source, images).photographs.values()
    return sorted(str(one.file).removeprefix(f"{under}/") for one in photographs)


FORMS = [in_sheet, in_cvat, in_label_studio, in_labelme]


@pytest.mark.parametrize("write", FORMS)
@pytest.mark.parametrize("namesake", ["images/day1/2.jpg", "images/2.jpg", "2.jpg"])
def test_a_namesake_does_not_stand_in_for_a_missing_photograph(tmp_path, write, namesake):
    pictures(tmp_path, "images/day1/1.jpg", namesake)
    with pytest.raises(InputError, match=r"no photograph '.*day2/2\.jpg'\. 1 of 2 .*--images"):
        prepare(write(tmp_path, "day1/1.jpg", "day2/2.jpg"))


_PATHS = st.builds("{}{}.jpg".format, st.sampled_from(["a/", "b/", "a/b/"]), st.integers(1, 2))


@given(st.sampled_from(FORMS), st.sets(_PATHS, min_size=1), st.sets(_PATHS))
def test_a_photograph_is_found_at_its_own_path_or_not_at_all(write, labelled, there):
    labelled |= {"c/9.jpg"}
    with tempfile.TemporaryDirectory() as name:
        images = pictures(pathlib.Path(name, "images"), "c/9.jpg", "1.jpg", *there)
        expected = [path if path in there | {"c/9.jpg"} else "None" for path in labelled]
        assert found(write(images.parent, *labelled), images) == sorted(expected)


@pytest.mark.parametrize("write", FORMS)
def test_images_names_the_folder_of_the_photographs(tmp_path, write):
    photos = pictures(tmp_path / "photos", "1.jpg", "day/1.jpg", "photos.jpg")
    downloads = pictures(tmp_path / "downloads", "images/1.jpg", "images/day/1.jpg")
    assert found(write(downloads, "1.jpg", "day/1.jpg"), photos, photos) == ["1.jpg", "day/1.jpg"]


def test_the_command_takes_images_and_builds_again_for_others(tmp_path, capsys):
    labels = in_label_studio(tmp_path / "downloads", "1.jpg", "2.jpg")
    with pytest.raises(SystemExit, match="--images"):
        cli.main(["prepare", str(labels)])
    first, second = (pictures(tmp_path / name, "1.jpg", "2.jpg") for name in ("one", "two"))
    cli.main(["prepare", str(labels), "--images", str(first)])
    assert "'/photos/1.jpg' is taken to be 1.jpg" in capsys.readouterr().out
    ((record, image),) = prepare(labels, images=second).split("test")
    assert image == (second / record.name).read_bytes()
    with pytest.raises(InputError, match="not a folder"):
        prepare(labels, images=labels)


def test_a_path_that_still_holds_is_followed_except_out_of_an_archive(tmp_path):
    photos = pictures(tmp_path / "test/photos", "1.jpg", "2.jpg")
    export = pictures(tmp_path / "export", "1.jpg", "2.jpg")
    labels = uploaded(export, *(f"/data/local-files/?d={photos}/{n}.jpg" for n in (1, 2)))
    assert found(labels, photos) == ["1.jpg", "2.jpg"] and Export.find(labels).is_held_out
    ((record, image),) = prepare(shutil.make_archive(export, "zip", export)).split("test")
    assert image == (export / record.name).read_bytes()
    assert found(in_sheet(export, "../test/photos/1.jpg"), photos) == ["1.jpg"]


def test_a_name_alone_is_looked_for_in_subfolders_and_must_fit_one(tmp_path):
    images = pictures(tmp_path / "images", "1.jpg", "old/1.jpg", "old/Café.JPG")
    labels = in_sheet(tmp_path, "1.jpg", "cafe\N{COMBINING ACUTE ACCENT}.jpg")
    assert found(labels, images) == ["1.jpg", "old/Café.JPG"]
    assert "by name alone: old/Café.JPG" in notes(labels)
    assert found(in_sheet(tmp_path, "old/1.jpg", "Café.JPG"), images) == ["None", "old/1.jpg"]
    picture(images / "new/Café.JPG")
    with pytest.raises(InputError, match=r"may be .*new/Café\.JPG or .*old/Café\.JPG"):
        Export.find(in_sheet(tmp_path, "Café.JPG"))


def test_a_photograph_both_in_images_and_beside_must_be_the_same(tmp_path):
    picture(tmp_path / "1.jpg", like=picture(tmp_path / "images/1.jpg"))
    assert found(in_sheet(tmp_path, "1.jpg"), tmp_path) == ["images/1.jpg"]
    picture(tmp_path / "1.jpg")
    with pytest.raises(InputError, match=r"row 2: '1\.jpg' may be"):
        Export.find(tmp_path)


def test_a_split_takes_no_photograph_of_another(tmp_path):
    images = pictures(tmp_path / "images", "train/1.jpg", "val/1.jpg", "test/day/2.jpg")
    labels = in_sheet(tmp_path, *["1.jpg"] * 3, "day/2.jpg", splits=["train", "val", "test", ""])
    assert found(labels, images) == ["None", "test/day/2.jpg", "train/1.jpg", "val/1.jpg"]
    assert Export.find(labels).annotations("test").names == ["1.jpg", "2.jpg"]


def test_an_upload_is_found_under_its_first_name_if_only_one_file_fits(tmp_path):
    images = pictures(tmp_path / "images", "day/IMG (1).jpg", "0a1b2c3d-2.jpg", "2.jpg")
    labels = uploaded(tmp_path, *(f"/data/upload/3/0a1b2c3d-{n}.jpg" for n in ("IMG_1", 2)))
    assert found(labels, images) == ["0a1b2c3d-2.jpg", "day/IMG (1).jpg"]
    assert found(in_sheet(tmp_path, "IMG_1.jpg"), images) == ["None"]
    picture(images / "IMG_1.jpg")
    with pytest.raises(InputError, match=r"task 1: 'IMG_1\.jpg' may be"):
        Export.find(labels)


def test_a_cloud_address(tmp_path):
    address = base64.urlsafe_b64encode(b"s3://bucket/b c.jpg").decode()
    labels = uploaded(pictures(tmp_path, "b c.jpg"), f"/tasks/1/presign/?fileuri={address}")
    assert found(labels, tmp_path) == ["b c.jpg"]


def drawn_on(name, prefix="", **more):
    return [
        region(f"{prefix}a", "person", to_name=name, **more),
        region(f"{prefix}b", "cup", 50, to_name=name, **more),
        relation("hold", start=f"{prefix}a", end=f"{prefix}b"),
    ]


TWO = {"image": "/f/1.jpg", "side": "/f/2.jpg"}


@pytest.mark.parametrize(
    ("results", "data", "expected"),
    [
        (drawn_on("side"), TWO, ["2.jpg"]),
        (drawn_on("side") + drawn_on("image", "x"), TWO, ["1.jpg", "2.jpg"]),
        (drawn_on("pages", item_index=1), {"pages": [*TWO.values()]}, ["2.jpg"]),
        (drawn_on("img"), {"file": "2.jpg", "url": "/f/2.jpg", "note": "a"}, ["2.jpg"]),
    ],
)
def test_boxes_go_to_the_picture_that_they_were_drawn_on(tmp_path, results, data, expected):
    labels = label_studio(pictures(tmp_path, "1.jpg", "2.jpg"), task(*results, **data))
    assert found(labels, tmp_path) == expected


@pytest.mark.parametrize(
    ("results", "data", "message"),
    [
        (drawn_on("img2"), TWO, "several pictures, and the to_name 'img2'"),
        (drawn_on("one") + drawn_on("two", "x"), {"a": "/1.jpg", "b": "/id/2"}, "to_name"),
        ([drawn_on("image")[0], *drawn_on("side")[1:]], TWO, "joins two photographs"),
        (drawn_on("image"), {"image": "data:image/png;base64," + "A" * 9999}, "at most 1,024"),
    ],
)
def test_a_task_that_does_not_tell_its_picture_is_refused(tmp_path, results, data, message):
    with pytest.raises(InputError, match=f"task 1: .*{message}"):
        Export.find(label_studio(tmp_path, task(*results, **data)))


def test_cvats_video_frames_and_subsets(tmp_path):
    images = pictures(tmp_path / "images", "Train/frame_0.PNG", "Test/frame_0.png", "frame_1.PNG")
    rows = ("frame_0", "Train"), ("frame_0", "Test"), ("frame_1", "Test")
    frames = [frame(name, *GROUP, more=f'subset="{subset}"') for name, subset in rows]
    assert found(cvat(tmp_path, *frames), images) == [
        "None",
        "Test/frame_0.png",
        "Train/frame_0.PNG",
    ]
    flat = pictures(tmp_path / "flat", "frame_0.jpg", "frame_1.jpg")
    export = Export.find(cvat(tmp_path, frames[0], frames[2]), flat)
    assert export.annotations("test").names == ["frame_1.jpg"]


@pytest.mark.parametrize(
    ("image_path", "there", "expected"),
    [
        ("IMG_7.jpg", ["day2/yard.jpg"], "day2/yard.jpg"),
        ("..\\old\\IMG_7.jpg", ["old/yard.jpg"], "old/yard.jpg"),
        ("C:\\gone\\yard.jpg", ["day2/yard.jpg", "images/yard.jpg"], "day2/yard.jpg"),
        ("IMG_7.jpg", ["day2/IMG_7.jpg"], "day2/IMG_7.jpg"),
        ("IMG_7.jpg", ["day2/yard.jpg", "day2/IMG_7.jpg"], None),
        ("../day1/yard.jpg", ["day1/yard.jpg", "day2/yard.jpg"], None),
        ("IMG_7.jpg", ["images/IMG_7.jpg", "images/yard.jpg"], None),
    ],
)
def test_a_stale_image_path(tmp_path, image_path, there, expected):
    labelme(pictures(tmp_path, *there) / "day2/yard.json", *SHAPES, image=image_path)
    if expected:
        assert found(tmp_path, tmp_path) == [expected]
    else:
        with pytest.raises(InputError, match=r"yard\.json: its imagePath"):
            Export.find(tmp_path)


def test_detections_of_a_namesake_are_refused(tmp_path):
    def read(*paths):
        row = {"category_id": "person", "bbox": [1, 2, 3, 4], "score": 1}
        (tmp_path / "d.json").write_text(json.dumps([row | {"image_id": p} for p in paths]))
        return coco_results.read_detections(tmp_path / "d.json", ["1.jpg"], ["person"])[1].tolist()

    assert read("day1/1.jpg", "C:\\photos\\day1\\1.jpg", "1.jpg") == [0, 0, 0]
    with pytest.raises(InputError, match=r"'day2/1\.jpg' and 'day1/1\.jpg' fit the same image"):
        read("day1/1.jpg", "day2/1.jpg")
