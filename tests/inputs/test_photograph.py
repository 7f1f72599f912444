import io
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image

from rbpasta_jax.answers.interactions import Prediction
from rbpasta_jax.stages.photograph import Photograph, UnreadablePhotograph, read_all
from tfds_hicodet import images
from tfds_hicodet.errors import InputError


def encoded(orientation=1, kind="JPEG", size=(60, 40)):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Make] = "maker"
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), kind, exif=exif)
    return file.getvalue()


def test_a_file_is_not_decoded_for_its_size_and_digest(monkeypatch):
    monkeypatch.delattr(images, "decode")
    photograph = Photograph.of(encoded(6))
    assert photograph.size == (40, 60) and photograph.digest


@pytest.mark.parametrize(("orientation", "count"), [(1, 1), (3, 2)])
def test_the_digest_tells_only_a_real_turn_apart(orientation, count):
    data = encoded(orientation)
    assert len({Photograph.of(data, upright=own).digest for own in (True, False)}) == count


def test_damage_behind_the_header_names_its_file(tmp_path, capsys):
    (path := tmp_path / "a.jpg").write_bytes(encoded()[:-500])
    ((_, photograph),) = read_all({"a": path}, upright=True, lazily=True)
    with pytest.raises(UnreadablePhotograph, match=r"a\.jpg: the image is damaged") as caught:
        Prediction([], photograph).draw()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)  # as from a worker
    assert not list(read_all({"a": path}, upright=True)) and "a.jpg" in capsys.readouterr().err


def test_a_forgotten_path_holds_nothing_and_is_drawn_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a.jpg").write_bytes(data := encoded(6, size=(600, 400)))
    expected = Prediction([], Photograph.of(data))
    drawing = expected.draw()
    tracemalloc.start()
    photograph = Photograph.of("a.jpg")
    assert photograph.pixels.shape == (600, 400, 3)
    photograph.forget_pixels()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    monkeypatch.chdir("/")
    assert held < len(data) / 4 and Prediction([], photograph).draw() == drawing
    path.write_bytes(encoded())
    assert photograph.digest == expected.photograph.digest
    with pytest.raises(InputError, match=r"a\.jpg: the file has changed"):
        Prediction([], photograph).draw()


def test_a_binary_file_is_read_from_its_start(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := encoded(6))
    (upload := io.BytesIO()).write(data)
    with path.open("rb") as file, path.open() as text:
        assert len({Photograph.of(own).digest for own in (data, upload, file)}) == 1
        for wrong in text, upload.close() or upload:
            with pytest.raises(InputError, match="open as 'rb'"):
                Photograph.of(wrong)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pil_image_is_turned_as_its_file_is(orientation, kind):
    data = encoded(orientation, kind)
    image = Image.open(io.BytesIO(data))
    for _ in range(2):
        np.testing.assert_array_equal(Photograph.of(image).pixels, Photograph.of(data).pixels)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_pil_image_with_any_wrong_byte_in_its_exif_is_taken():
    data, sizes = encoded(6), set()
    for place in range(start := data.index(b"MM\0*"), start + 40):
        for value in 0, 2, 5, 255:
            damaged = data[:place] + bytes([value]) + data[place + 1 :]
            sizes.add(Photograph.of(Image.open(io.BytesIO(damaged))).size)
    assert sizes == {(60, 40), (40, 60)}
