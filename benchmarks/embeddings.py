"""A dictionary and a top-k autoencoder over a language model's token activations, against untrained atoms."""

import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from sklearn.exceptions import ConvergenceWarning
from tokenizers import Tokenizer

import featcore as fc
from benchmarks.common import Folders, table
from benchmarks.texts import documents

_MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, converted to ONNX
_THIRD_LAYER = "/encoder/layer.2/output/LayerNorm/Add_1_output_0"
_TOKENS, _ATOMS, _NONZEROS = 110_000, 1_536, 16


def run(folders: Folders) -> bool:
    found = activations(folders.texts)
    X, test = np.concatenate([each for at, each in enumerate(found) if at % 10]), np.concatenate(found[::10])
    scale = fc.Whitening("scale").fit(X)
    X, test = scale.transform(X), scale.transform(test)
    title = f"Token activations: {len(X):,} to learn from and {len(test):,} held out, of {len(found):,} documents"
    row = table(title, "Atoms", "Variance explained", "Error against untrained", "CPU seconds")

    def left(approximation: np.ndarray) -> float:
        return float(np.square(test - approximation).sum() / np.square(test - test.mean(axis=0)).sum())

    atoms = X[np.random.default_rng(0).choice(len(X), _ATOMS, replace=False)]
    untrained = left(fc.encode(test, atoms, fc.OMP(_NONZEROS)) @ atoms)
    row("data rows, untrained", f"{1 - untrained:.3f}", "100%", "")
    common = {"sparse_output": True, "random_state": 0, "n_jobs": 1}
    learners = {
        "dictionary, 8 passes": (fc.DictionaryLearning(_ATOMS, coder=fc.OMP(_NONZEROS), max_epochs=8), 0.55),
        "top-k autoencoder, 30 passes": (
            fc.SparseAutoencoder(_ATOMS, penalty="topk", k=_NONZEROS, max_epochs=30),
            0.72,
        ),
    }
    reached = []
    for name, (learner, most) in learners.items():
        start = time.process_time()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the passes are capped on purpose
            learner.set_params(**common).fit(X)
        seconds, error = time.process_time() - start, left(learner.inverse_transform(learner.transform(test)))
        row(name, f"{1 - error:.3f}", f"{error / untrained:.1%}", f"{seconds:.0f}")
        reached.append(error / untrained <= most)
    return all(reached)


def activations(folder: Path | None) -> list[np.ndarray]:
    """For each document, a row for each of its first 128 tokens, less the two that mark its ends."""
    graph = onnx.load(hf_hub_download(_MODEL, "onnx/model.onnx"))
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info(_THIRD_LAYER))
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    texts = documents(folder)
    found, total = {}, 0
    for number in np.random.default_rng(0).permutation(len(texts)):
        ids = np.array([tokenizer.encode(texts[number]).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        found[number] = session.run([_THIRD_LAYER], inputs)[0][0, 1:-1]
        if (total := total + len(found[number])) >= _TOKENS:
            break
    return [found[number] for number in sorted(found)]
