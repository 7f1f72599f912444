import numpy as np
import pytest
from PIL import Image

from rbpasta_jax.reporting.audit import audit_warnings
from tfds_hicodet import images
from tfds_hicodet.errors import InputError
from tfds_hicodet.prepare import prepare


def save(path, size, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(noise).save(path, exif=exif)
    return path.read_bytes()


@pytest.mark.parametrize(("orientation", "size"), [(2, (40, 30)), (3, (40, 30)), (6, (30, 40))])
@pytest.mark.parametrize("stated", [True, False])
def test_a_prepared_photograph_has_the_pixels_that_predict_sees(own, orientation, size, stated):
    data = save(own.image("train", 7), size, orientation)
    if not stated:
        own.set("instances_train.json", "size", to=...)
    record, image = own.prepare().split("train")[0]
    np.testing.assert_array_equal(images.decode(image), images.decode(data, upright=True))
    assert record.size == (40, 30) and len(image) < len(data) + 100


def test_labels_on_stored_pixels_need_the_option_unless_sizes_tell(own):
    data = save(own.image("train", 7), (40, 30), 6)
    own.set("instances_train.json", "size", to=...)
    with pytest.raises(InputError, match=r"train_7\.jpg: .*--stored-pixels"):
        own.prepare()
    assert own.prepare(stored_pixels=True).split("train")[0][1] == data


def test_hico_det_stays_in_stored_pixels(official, tmp_path):
    data = save(min(official.glob("images/train2015/*")), (40, 30), 3)
    assert prepare(official, tmp_path / "data").split("train")[0][1] == data


def test_all_bad_photographs_are_named_at_once(own):
    for split, number in ("train", 7), ("train", 3), ("test", 3):
        Image.new("RGB", (30, 40)).save(own.image(split, number))
    own.image("test", 7).write_text("no image")
    names = r"(?s)test_7\.jpg: not an.*train_7.*sideways.*Turn it.*2 more: .*train_3.*test_3"
    with pytest.raises(InputError, match=names):
        own.prepare()


def test_the_audit_warns_of_animations_and_of_objects_that_coco_lacks(own):
    frames = [Image.new("RGB", (40, 30), colour) for colour in ("red", "blue")]
    frames[0].save(own.image("test", 3), "GIF", save_all=True, append_images=frames[1:])
    (own.folder / "detections_test.json").unlink()
    own.set("detections_train.json", 0, to=...)
    never, outside, animated = audit_warnings(own.prepare())
    assert "never find cup." in never and "lack impact_wrench." in outside
    assert "first frame is used of test_3.jpg" in animated
