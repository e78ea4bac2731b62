"""Small Hugging Face checkpoints, saved by transformers and tokenizers themselves."""

import json
import zlib

import numpy as np
import tokenizers
import torch
from fixtures import RECIPES, reference, vocabulary, weights
from tokenizers import pre_tokenizers

ORDINARY_TOKENS = 300  # fewer than any model's embedding has rows


def make_model(name):
    """A fixture's model with weights that BF16 holds exactly."""
    model = reference.make_model(RECIPES[name])
    _, parameters = weights.draw_weights(np.random.default_rng(zlib.crc32(name.encode())), RECIPES[name], model)
    torch.nn.utils.vector_to_parameters(torch.from_numpy(parameters).bfloat16().float(), model.parameters())
    return model


def make_tokenizer():
    metadata = vocabulary.tokenizer_metadata(ORDINARY_TOKENS + len(vocabulary.MARKERS), "")
    ids = {token: index for index, token in enumerate(metadata["tokenizer.ggml.tokens"][:ORDINARY_TOKENS])}
    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    for marker, kind in vocabulary.MARKERS.items():
        tokenizer.add_tokens([tokenizers.AddedToken(marker, special=kind == vocabulary.CONTROL)])
    return tokenizer


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    make_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
