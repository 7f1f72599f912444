"""Every network against transformers: on real weights, and on small random ones in hub format."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from rbpasta_jax.detection.detector import Detector
from rbpasta_jax.detection.pose import PoseEstimator
from rbpasta_jax.pretrained import owlvit, siglip
from rbpasta_jax.pretrained.backbones import load_backbone, load_last_stage
from rbpasta_jax.pretrained.bert import embed_phrases
from rbpasta_jax.pretrained.detr import Detr
from rbpasta_jax.pretrained.layers import IMAGENET
from rbpasta_jax.pretrained.vitpose import ViTPose

pytestmark = pytest.mark.parity
apply = jax.jit(lambda network, *inputs: network(*inputs))


@pytest.fixture(autouse=True)
def torch():
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


@pytest.fixture
def transformers():
    import transformers

    return transformers


def picture(height, width):
    noise = np.random.default_rng(0).random((height, width, 3))
    smooth = ndimage.gaussian_filter(noise, (3, 3, 0))
    return (255 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8)


def pixels(torch, image, statistics=IMAGENET):
    normal = (image / 255 - statistics[0]) / statistics[1]
    return torch.tensor(normal, dtype=torch.float32).permute(2, 0, 1)[None]


def assert_close(ours, theirs):
    theirs = np.asarray(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-4 * np.abs(theirs).max())


def saved(torch, model, folder):
    """Redraws the weights: the initial ones hide mistakes behind zeros and ones."""
    for name, array in model.state_dict().items():
        if array.ndim > 1:
            array.normal_(0, array[0].numel() ** -0.5)
        elif array.ndim == 1:
            array.normal_(0, 0.1) if name.endswith(("bias", "mean")) else array.uniform_(0.7, 1.3)
    model.eval().save_pretrained(folder)
    return model


def test_resnet_and_its_last_stage(torch, transformers):
    name, image = "microsoft/resnet-50", picture(368, 400)
    model = transformers.AutoModel.from_pretrained(name)
    maps = model(pixels(torch, image), output_hidden_states=True).hidden_states[3]
    assert_close(apply(load_backbone(name), image[None]), maps.permute(0, 2, 3, 1))
    for module in model.encoder.stages[3].modules():
        if isinstance(module, torch.nn.Conv2d):
            module.stride = (1, 1)
    crops = torch.cat([maps[..., i : i + 7, i : i + 7] for i in range(12)])
    ours = apply(load_last_stage(name), crops.permute(0, 2, 3, 1).numpy())
    assert_close(ours, model.encoder.stages[3](crops).permute(0, 2, 3, 1))


@pytest.mark.parametrize("size", [(336, 448), (42, 560)])
def test_dinov2(torch, transformers, size):
    name, image = "facebook/dinov2-small", picture(*size)
    theirs = transformers.AutoModel.from_pretrained(name)(pixels(torch, image)).last_hidden_state
    assert_close(apply(load_backbone(name), image[None]).reshape(-1, 384), theirs[0, 1:])


def test_dinov2_giants_gated_mlp(torch, transformers, tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=48, num_hidden_layers=2, num_attention_heads=3, use_swiglu_ffn=True
    )
    model, image = saved(torch, transformers.Dinov2Model(config), tmp_path), picture(56, 70)
    theirs = model(pixels(torch, image)).last_hidden_state
    assert_close(apply(load_backbone(tmp_path), image[None]).reshape(-1, 48), theirs[0, 1:])


def test_siglip(torch, transformers):
    name, image = "google/siglip-base-patch16-224", picture(96, 256)
    model = transformers.SiglipVisionModel.from_pretrained(name)
    theirs = model(pixels(torch, image, (0.5, 0.5)), interpolate_pos_encoding=True)
    ours = apply(load_backbone(name), image[None])
    assert_close(ours.reshape(-1, 768), theirs.last_hidden_state[0])


@pytest.mark.parametrize("model", ["siglip", "siglip2"])
def test_siglips_logits_for_a_whole_picture_and_for_a_region(torch, transformers, model):
    name, image = f"google/{model}-base-patch16-224", picture(224, 224)
    phrases = ["person sit on dining table", "person and café"]
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(phrases, padding="max_length", max_length=64, return_tensors="pt").input_ids
    theirs = model(ids, pixels(torch, image, (0.5, 0.5)))
    vectors = siglip.embed_phrases(name, phrases)
    assert_close(vectors, theirs.text_embeds * model.logit_scale.exp())

    coverage = np.stack([np.ones(196), np.arange(196) < 70])
    whole, top = apply(siglip.ImageTower(name, "float32"), image[None], coverage[None])[0]
    assert_close(whole @ vectors.T, theirs.logits_per_image[0] - model.logit_bias)
    pooled = model.vision_model.head(theirs.vision_model_output.last_hidden_state[:, :70])[0]
    assert_close(top, pooled / pooled.norm())


def test_owlvit_from_pixels_and_phrases_to_boxes_and_logits(transformers):
    image = picture(300, 400)
    phrases = ["a photo of a guitar", "Children's  CAFÉ, no. 42", "erhu", "very " * 20 + "long"]
    inputs = transformers.OwlViTImageProcessorPil.from_pretrained(owlvit.NAME)(
        image, return_tensors="pt"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(owlvit.NAME)
    words = tokenizer(phrases, padding="max_length", truncation=True, return_tensors="pt")
    theirs = transformers.OwlViTForObjectDetection.from_pretrained(owlvit.NAME)(**inputs, **words)
    network = owlvit.OwlVit(owlvit.NAME, "float32")
    square = Image.fromarray(image).resize((network.side,) * 2, Image.Resampling.BICUBIC)
    boxes, vectors = apply(network, np.asarray(square)[None])
    assert_close(vectors @ owlvit.embed_phrases(owlvit.NAME, phrases).T, theirs.logits)
    centres, sizes = np.split(theirs.pred_boxes.numpy(), 2, -1)
    assert_close(boxes, np.concatenate([centres - sizes / 2, centres + sizes / 2], -1))


def test_bert(transformers):
    name, phrases = "google-bert/bert-base-uncased", ["Head", "hand holds a hair drier", "café"]
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    states = [model(**tokenizer(p, return_tensors="pt")).last_hidden_state for p in phrases]
    ours = embed_phrases(name, phrases * 23)  # more than a batch
    assert_close(ours, [state[0, 1:-1].mean(0).numpy() for state in states] * 23)


@pytest.mark.parametrize("size", [(150, 205), (205, 150)])
def test_detr_from_pixels_to_boxes(transformers, size):
    name, image = "facebook/detr-resnet-50", picture(*size)
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 200, "longest_edge": 333})
    model = transformers.DetrForObjectDetection.from_pretrained(name)
    outputs = model(**processor(image, return_tensors="pt"))
    theirs = processor.post_process_object_detection(outputs, 0, [size])[0]
    ours = Detector(name, size=200, threshold=0)([image])[0]
    np.testing.assert_allclose(ours.boxes, theirs["boxes"], atol=0.05)
    np.testing.assert_allclose(ours.scores, theirs["scores"], atol=1e-3)
    np.testing.assert_array_equal(ours.objects, theirs["labels"])


@pytest.mark.parametrize("trunk", ["timm", "transformers"])
def test_fine_tuned_detr_folder(torch, transformers, tmp_path, trunk):
    options = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_labels": 3}
    if trunk == "transformers":
        options["backbone_config"] = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16, 32, 32, 64], depths=[1, 2, 1, 1]
        )
    model = transformers.DetrForObjectDetection(transformers.DetrConfig(**options))
    model, image = saved(torch, model, tmp_path), picture(64, 96)
    ours, _ = apply(Detr(tmp_path, "float32"), image[None], np.array([[64, 96]]))
    assert_close(ours, model(pixels(torch, image)).logits.softmax(-1))


@pytest.mark.parametrize("simple", [True, False])
def test_vitpose_on_random_weights(torch, transformers, tmp_path, simple):
    trunk = transformers.VitPoseBackboneConfig(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=4, out_indices=[2]
    )
    config = transformers.VitPoseConfig(
        backbone_config=trunk, use_simple_decoder=simple, num_labels=17
    )
    model = saved(torch, transformers.VitPoseForPoseEstimation(config), tmp_path)
    crop = picture(256, 192)
    theirs = model(pixels(torch, crop)).heatmaps
    assert_close(apply(ViTPose(tmp_path, "float32"), crop[None]), theirs)

    image, boxes = picture(200, 300), np.array([[20.5, 10, 90, 180], [150, 90, 299, 140]])
    given = [np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1).tolist()]
    processor = transformers.VitPoseImageProcessorPil()
    outputs = model(**processor(image, boxes=given, return_tensors="pt"))
    poses = processor.post_process_pose_estimation(outputs, given)[0]
    points, scores = (np.stack([pose[key] for pose in poses]) for key in ("keypoints", "scores"))
    ours = PoseEstimator(tmp_path)(image, boxes).keypoints
    np.testing.assert_allclose(ours[..., 2], scores.clip(0, 1), atol=2e-3)
    peaked = scores > 0.01  # on a map without a peak, transformers reads its neighbour's cells
    assert peaked.sum() > 20
    np.testing.assert_allclose(ours[peaked, :2], points[peaked], atol=0.1)
