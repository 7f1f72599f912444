import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

WIDTH, WORDS = 8, ["</s>", "<unk>", "person", "and", "hold", "kick", "sit", "on", "hug", "ball"]


@pytest.fixture(scope="session")
def siglip_folder(scratch):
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
    random, folder = np.random.default_rng(0), scratch / "siglip"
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
