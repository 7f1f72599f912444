import io
import json
import os
import struct

import numpy as np
import pytest
from PIL import Image

from rbpasta_jax import cli
from rbpasta_jax.detection.photographs import list_photographs
from tfds_hicodet import files, images
from tfds_hicodet.errors import InputError


def tiff(row, bits, sample_format=1, photometric=1):
    """One grey row of two pixels."""
    tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(row), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0\x10\0\0\0" + row.ljust(8) + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "data",
    [
        tiff(struct.pack("<2H", 0x4000, 0xFFFF), 16),
        tiff(struct.pack("<2H", 0xBFFF, 0), 16, photometric=0),
        tiff(bytes.fromhex("400fff"), 12),
        b"P5 2 1 1023 " + struct.pack(">2H", 257, 1023),
    ],
)
def test_deep_grey_keeps_its_levels(data):
    assert images.decode(data).tolist() == [[[64] * 3, [255] * 3]]


@pytest.mark.parametrize(
    "data",
    [
        tiff(struct.pack("<2f", 0.5, 1), 32, sample_format=3),
        tiff(struct.pack("<2I", 128, 2**31), 32),
        tiff(struct.pack("<2i", -1, 128), 32, sample_format=2),
        tiff(struct.pack("<2h", -1, 128), 16, sample_format=2),
        tiff(struct.pack("<2b", -1, 100), 8, sample_format=2),
        b"Pf 2 1 -1.0\n" + struct.pack("<2f", 0.5, 1),
    ],
)
def test_numbers_without_a_stated_white_are_refused(data):
    with pytest.raises(InputError, match=r"^the pixels are .* 8 or 16 bits"):
        images.decode(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("file_format", ["JPEG", "WEBP", "TIFF", "HEIF"])
def test_any_wrong_byte_in_the_orientation_gives_a_picture_or_a_message(file_format):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (32, 16)).save(file := io.BytesIO(), file_format, exif=exif.tobytes())
    data, outcomes = file.getvalue(), set()
    start = max(data.find(b"MM\0*"), data.find(b"II*\0"))
    for place in range(start, start + (130 if file_format == "TIFF" else 22)):
        for value in 0, 2, 5:
            try:
                images.decode(data[:place] + bytes([value]) + data[place + 1 :], upright=True)
                outcomes.add("picture")
            except InputError:
                outcomes.add("message")
    assert outcomes == {"picture", "message"}


@pytest.fixture
def photos(tmp_path, as_a_user):
    for name in "a1.png", "locked/b2.png", "z/c3.png":
        (tmp_path / "photos" / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.zeros((30, 40, 3), np.uint8)).save(tmp_path / "photos" / name)
    yield tmp_path / "photos"
    (tmp_path / "photos/locked").chmod(0o700)


@pytest.mark.parametrize("mode", [0, 0o400, 0o100])
def test_a_locked_folder_is_named_and_the_rest_is_listed(photos, capsys, mode):
    (photos / "locked").chmod(mode)
    for sources in [photos], [photos / "a1.png", photos / "locked", photos / "z"]:
        assert list(list_photographs(sources, skipped := [])) == ["a1.png", "c3.png"]
        assert len(skipped) == 1 and "locked" in capsys.readouterr().err
        with pytest.raises(InputError, match=r"locked.*Permission denied"):
            list_photographs(sources)


def test_what_only_looks_like_a_photograph_is_named(photos, capsys):
    (photos / "gone.jpg").symlink_to("nowhere.jpg")
    (photos / "loop.jpg").symlink_to("loop.jpg")
    os.mkfifo(photos / "pipe.jpg")
    (photos / "locked").chmod(0)
    found = list_photographs([photos / "locked/b2.png", photos], skipped := [])
    assert list(found) == ["a1.png", "c3.png"] and len(skipped) == 5
    printed = capsys.readouterr().err
    assert all(name in printed for name in ("b2.png", "gone.jpg", "loop.jpg", "pipe.jpg"))


@pytest.mark.parametrize("target", ["../locked/labels", "../unmounted"])
def test_a_walk_refuses_to_lose_a_folder(photos, target):
    (photos / "locked/labels").mkdir()
    (photos / "z/day2").symlink_to(target)
    (photos / "locked").chmod(0o400)
    for folder, lost in ("z", "day2"), ("locked", "labels"):
        with pytest.raises(InputError, match=f"cannot read .*{folder}/{lost}: "):
            list(files.walk(photos / folder))


def test_detect_does_the_rest_and_then_fails(tiny, photos, capsys):
    (photos / "locked").chmod(0)
    output = photos.with_name("found.json")
    with pytest.raises(SystemExit, match="1 of the folders or files"):
        cli.main(
            [
                "detect",
                str(photos),
                f"--output={output}",
                f"--detector={tiny / 'detr'}",
                "--size=32",
            ]
        )
    assert "locked: Permission denied" in capsys.readouterr().err
    assert {row["image_id"] for row in json.loads(output.read_text())} == {1, 3}
