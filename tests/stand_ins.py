"""Small networks and pictures whose right answers are known, and helpers that tests share."""

import csv
import io
import json
import string

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from PIL import Image

from tfds_hicodet.records import Detections

PERSON, BALL = np.array([0.1, 0.2, 0.4, 0.9]), np.array([0.4, 0.7, 0.6, 0.9])
SMALL = ("model.streams=()",)  # options that shorten the compiling
DETR = {
    "model_type": "detr",
    "backbone_config": {
        "model_type": "resnet",
        "embedding_size": 8,
        "hidden_sizes": [16, 16],
        "depths": [1, 1],
        "layer_type": "bottleneck",
    },
    "d_model": 16,
    "num_queries": 5,
    "id2label": {"0": "Person", "1": "Sports Ball", "2": "power-drill"},
    **{
        f"{half}_{key}": value
        for half in ("encoder", "decoder")
        for key, value in {"attention_heads": 2, "ffn_dim": 16, "layers": 1}.items()
    },
}
VITPOSE = {
    "model_type": "vitpose",
    "backbone_config": {
        "hidden_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "image_size": [64, 48],
    },
}
WIDTH, WORDS = 8, ["</s>", "<unk>", "person", "and", "hold", "kick", "sit", "on", "hug", "ball"]


def write_siglip(folder):
    """A one-block SigLIP with seeded weights, under the hub's keys."""
    square, up, down, norm = (WIDTH, WIDTH), (16, WIDTH), (WIDTH, 16), (WIDTH,)
    block = {f"self_attn.{name}_proj": square for name in ("q", "k", "v", "out")}
    block |= {"mlp.fc1": up, "mlp.fc2": down, "layer_norm1": norm, "layer_norm2": norm}
    head = {"attention.out_proj": square, "layernorm": norm, "mlp.fc1": up, "mlp.fc2": down}
    layers = {
        **{f"{t}_model.encoder.layers.0.{n}": block[n] for n in block for t in ("vision", "text")},
        **{f"vision_model.head.{name}": shape for name, shape in head.items()},
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, 4, 4),
        "vision_model.post_layernorm": norm,
        "text_model.final_layer_norm": norm,
        "text_model.head": square,
    }
    shapes = {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        "vision_model.embeddings.position_embedding.weight": (16, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (len(WORDS), WIDTH),
        "text_model.embeddings.position_embedding.weight": (8, WIDTH),
    }
    random = np.random.default_rng(0)
    folder.mkdir()
    arrays = {name: 0.5 * random.standard_normal(shape, "f") for name, shape in shapes.items()}
    arrays["logit_scale"] = np.log([100], dtype="f")
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")

    tower = {"hidden_size": WIDTH, "intermediate_size": 16}
    tower |= {"num_attention_heads": 2, "num_hidden_layers": 1}
    config = {
        "model_type": "siglip",
        "vision_config": tower | {"image_size": 16, "patch_size": 4},
        "text_config": tower | {"vocab_size": len(WORDS), "max_position_embeddings": 8},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "</s>"}')
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_owlvit(folder):
    """Its weights are seeded by the `owlvit_folder` fixture."""
    tower = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    tower["intermediate_size"] = 16
    tokens = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    config = {
        "model_type": "owlvit",
        "projection_dim": 6,
        "vision_config": tower | {"image_size": 16, "patch_size": 4},
        "text_config": tower | {"vocab_size": len(tokens), "max_position_embeddings": 24},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "model.safetensors").touch()
    return folder


class ColourDetector:
    """Stands in for DETR: red is a person and blue is a ball, so the right boxes are known."""

    labels = ("person", "sports_ball")

    def __init__(self, name, **options):
        pass

    def __call__(self, images):
        return list(map(self.find, images))

    def find(self, image):
        masks = [(image[..., channel] > 200) & (image[..., 1] < 50) for channel in (0, 2)]
        objects = [index for index, mask in enumerate(masks) if mask.any()]
        boxes = np.reshape([Image.fromarray(masks[i]).getbbox() for i in objects], (-1, 4))
        return Detections(boxes.astype("f4"), np.array(objects, int), np.ones(len(boxes), "f4"))


def picture(size=(160, 120), mode="RGB", background="white", ball="blue"):
    image = Image.new(mode, size, background)
    for box, colour in ((PERSON, "red"), (BALL, ball)):
        image.paste(colour, (box * np.tile(size, 2)).round().astype(int).tolist())
    return image


def write_labelled_pictures(folder, thing="sports_ball", ball="blue", count=8):
    """A dataset of photographs and labels alone. No two photographs have the same pixels."""
    (folder / "images").mkdir(parents=True)
    lines = ["image,verb,object,h_x1,h_y1,h_x2,h_y2,o_x1,o_y1,o_x2,o_y2,split"]
    for index in range(count):
        picture(background=(255, 255, 255 - index), ball=ball).save(folder / f"images/{index}.png")
        verb, split = ("hold", "kick")[index % 2], "test" if index < 2 else "train"
        lines.append(f"{index}.png,{verb},{thing},16,24,64,108,64,84,96,108,{split}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def read_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def flags(*overrides):
    return [f"--config.{item}" for item in overrides]


def assert_close(metrics, expected):
    """Sums run in another order on another mesh."""
    losses = [[entry["loss"] for entry in run["history"][1:]] for run in (metrics, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=2e-3)
    # A class has about three test pairs, so one swap of near-equal scores can move its AP by ten.
    ours, theirs = ([c["ap_default"] for c in run["classes"]] for run in (metrics, expected))
    assert sum(a != b for a, b in zip(ours, theirs, strict=True)) <= 2
    assert metrics["default"] == pytest.approx(expected["default"], abs=1)
    assert metrics["fusion"] == pytest.approx(expected["fusion"], abs=0.01)
    assert metrics["predictions"] == expected["predictions"]
