import jax
import numpy as np
import pytest

from rbpasta_jax import cluster
from rbpasta_jax.detection import pose
from rbpasta_jax.detection.detector import Detector
from rbpasta_jax.detection.pose import PoseEstimator, find_peaks
from rbpasta_jax.pretrained.detr import Detr
from rbpasta_jax.pretrained.vitpose import ViTPose
from tfds_hicodet.errors import InputError


def picture(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def test_padding_and_transposing_change_nothing(tiny):
    image = picture(40, 32)  # a portrait, which needs no scaling and is padded to 48
    network = Detr(tiny / "detr", "float32")
    probabilities, boxes = jax.jit(network.__call__)(image[None], np.array([[40, 32]]))
    found = Detector(tiny / "detr", size=32, threshold=0)([image])[0]
    np.testing.assert_allclose(found.boxes, boxes[0] * np.array([32, 40, 32, 40]), atol=1e-4)
    np.testing.assert_allclose(found.scores, probabilities[0, :, :-1].max(1), atol=1e-6)


def test_any_sizes_in_any_batches_give_the_same(tiny, monkeypatch):
    images = [picture(*s) for s in [(1, 5000), (30, 50), (3000, 2), (41, 80)]]
    detector = Detector(tiny / "detr", size=32)
    assert len(detector([picture(1, 1)])[0].boxes)
    assert detector.labels == ("person", "sports_ball", "power_drill")
    assert detector([]) == []
    alone = [detector([image])[0] for image in images]
    monkeypatch.setattr(cluster, "rows_at_a_time", lambda: 2)
    for one, together in zip(alone, detector(images), strict=True):
        assert len(one.boxes) and np.isfinite(one.boxes).all()
        np.testing.assert_allclose(one.boxes, together.boxes, rtol=1e-4, atol=1e-3)


def test_four_shapes_serve_every_image(tiny):
    for size in 33, 480, 800:
        detector = Detector(tiny / "detr", size=size)
        scaled = [detector._scaled(500, width) for width in range(1, 3000)]
        canvases = [detector._canvas(sides) for sides in scaled]
        assert len(set(canvases)) <= 4
        assert (np.array(scaled) <= canvases).all()


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 10**5}, {"threshold": 20}])
def test_options_out_of_range_are_refused(tiny, options):
    with pytest.raises(InputError, match=next(iter(options))):
        Detector(tiny / "detr", **options)


def test_both_networks_lower_for_tpu_in_bfloat16(tiny):
    images = picture(64, 48)[None]
    for network, inputs in [
        (Detr(tiny / "detr", "bfloat16"), (images, np.array([[60, 41]]))),
        (ViTPose(tiny / "vitpose", "bfloat16"), (images,)),
    ]:
        exported = jax.export.export(jax.jit(network.__call__), platforms=["tpu"])(*inputs)
        assert all(output.dtype == np.float32 for output in exported.out_avals)


def test_a_peak_is_found_between_cells():
    y, x = np.mgrid[:64, :48]
    heat = np.exp(-((x - 20.3) ** 2 + (y - 41.6) ** 2) / 8)
    np.testing.assert_allclose(find_peaks(heat[None]), [[20.3, 41.6]], atol=0.01)


def test_keypoints_return_to_the_images_pixels(tiny, monkeypatch):
    estimator, image = PoseEstimator(tiny / "vitpose"), picture(60, 80)
    assert estimator([(image, np.zeros((0, 4)))])[0].shape == (0, 17, 3)
    assert np.isfinite(estimator([(image, [[5, 5, 5, 5], [-90, -90, -9, -9]])])[0]).all()

    y, x = np.mgrid[:200, :300]
    spot = (255 * np.exp(-((x - 130.4) ** 2 + (y - 61.7) ** 2) / 60)).astype(np.uint8)
    monkeypatch.setattr(
        pose, "_heat_maps", lambda _, crops: np.asarray(crops)[:, None, ..., 0] / 255
    )
    (poses,) = estimator([(np.dstack([spot] * 3), [[100, 20, 160, 150], [90, 50, 200, 80]])])
    np.testing.assert_allclose(poses[:, 0, :2], [[130.4, 61.7]] * 2, atol=0.1)
