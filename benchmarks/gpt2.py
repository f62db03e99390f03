"""distilgpt2's residual stream after its third block, computed in NumPy."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import softmax
from tokenizers import Tokenizer

from benchmarks.texts import documents

_MODEL = "distilbert/distilgpt2"
_BLOCKS, _HEADS, _CONTEXT = 3, 12, 256
_TOKENS = 280_000


def sequences(folder: Path | None, n_tokens: int) -> Iterator[tuple[np.ndarray, list[str]]]:
    """The rows and the tokens of documents in a random order, until there are so many. Position 0 is left out."""
    weights = load_file(hf_hub_download(_MODEL, "model.safetensors"))
    tokenizer, texts = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")), documents(folder)
    for number in np.random.default_rng(0).permutation(len(texts)):
        ids = tokenizer.encode(texts[number]).ids[:_CONTEXT]
        yield _residual_stream(weights, ids)[1:], [tokenizer.decode([each]) for each in ids[1:]]
        if (n_tokens := n_tokens - len(ids[1:])) <= 0:
            break


@cache
def activations(folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Rows to learn from, and those of every tenth document, centred and scaled."""
    found = [rows for rows, _ in sequences(folder, _TOKENS)]
    train, test = np.concatenate([each for at, each in enumerate(found) if at % 10]), np.concatenate(found[::10])
    mean = train.mean(axis=0, dtype=np.float64).astype(np.float32)
    train -= mean
    scale = float(np.sqrt(np.square(train).mean(dtype=np.float64)))
    return train / scale, (test - mean) / scale


def _residual_stream(weights: dict[str, np.ndarray], ids: list[int]) -> np.ndarray:
    def linear(name: str, values: np.ndarray) -> np.ndarray:
        return values @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalised(name: str, values: np.ndarray) -> np.ndarray:
        values = (values - values.mean(axis=1, keepdims=True)) / np.sqrt(values.var(axis=1, keepdims=True) + 1e-5)
        return values * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    stream = weights["transformer.wte.weight"][ids] + weights["transformer.wpe.weight"][: len(ids)]
    future = np.triu(np.full((len(ids), len(ids)), -np.inf, np.float32), 1)
    for block in (f"transformer.h.{number}" for number in range(_BLOCKS)):
        mixed = linear(f"{block}.attn.c_attn", normalised(f"{block}.ln_1", stream))
        queries, keys, values = mixed.reshape(len(ids), 3, _HEADS, -1).transpose(1, 2, 0, 3)
        attention = softmax(queries @ keys.transpose(0, 2, 1) / queries.shape[2] ** 0.5 + future, axis=2)
        stream = stream + linear(f"{block}.attn.c_proj", (attention @ values).transpose(1, 0, 2).reshape(stream.shape))
        hidden = linear(f"{block}.mlp.c_fc", normalised(f"{block}.ln_2", stream))
        hidden *= 0.5 + 0.5 * np.tanh((2 / np.pi) ** 0.5 * hidden * (1 + 0.044715 * hidden * hidden))
        stream = stream + linear(f"{block}.mlp.c_proj", hidden)
    return stream
