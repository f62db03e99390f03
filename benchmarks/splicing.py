"""Dictionaries and autoencoders of distilgpt2's activations, spliced back into it, against SAELens's own trainer.

pip install '.[torch]' sae-lens
python -m benchmarks.splicing [FOLDER OF .txt FILES]
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sae_lens import BatchTopKTrainingSAE, BatchTopKTrainingSAEConfig, TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer
from threadpoolctl import threadpool_limits
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import featcore as fc
from benchmarks.common import table
from benchmarks.texts import documents
from examples.splice_gpt2 import BLOCK, NAME, loss_with

_ATOMS, _NONZEROS, _CONTEXT = 6_144, 32, 256
_TOKENS, _SPLICED_TOKENS = 280_000, 10_000

_SAELENS_BATCH, _SAELENS_RATE = 256, 1.5e-3
"""The best of the batches from 256 to 1,024 rows on a smaller run, and of the rates from 1e-3 to 3e-3 at this size."""

_DEAD_TOKENS = 50_000
"""SAELens's auxiliary loss takes up a unit that has not fired for so many. Its default outlasts the whole run."""


def _tokenized(folder: Path | None) -> tuple[list[Any], list[Any]]:
    """Return the documents to learn from, and every tenth, each as a batch of one."""
    tokenizer, texts = AutoTokenizer.from_pretrained(NAME, model_max_length=_CONTEXT), documents(folder)
    shuffled = (texts[number] for number in np.random.default_rng(0).permutation(len(texts)))
    found = list(_up_to(_TOKENS, (tokenizer(text, truncation=True, return_tensors="pt") for text in shuffled)))
    return [each for at, each in enumerate(found) if at % 10], found[::10]


def _up_to(n_tokens: int, batches: Any) -> Iterator[Any]:
    for batch in batches:
        yield batch
        if (n_tokens := n_tokens - (batch["input_ids"].numel() - 1)) <= 0:
            return


@torch.no_grad()
def _activations(*sets: list[Any]) -> list[np.ndarray]:
    first_blocks = AutoModel.from_pretrained(NAME)
    first_blocks.h, first_blocks.ln_f = first_blocks.h[: BLOCK + 1], torch.nn.Identity()
    return [np.concatenate([first_blocks(**each).last_hidden_state[0, 1:] for each in batches]) for batches in sets]


def by_saelens(kind: Any, config: Any, X: np.ndarray, batch: int = _SAELENS_BATCH, rate: float = _SAELENS_RATE) -> Any:
    """Train for one pass, with a warm-up and a last quarter that slows to a stop, as featcore's has."""
    torch.manual_seed(0)
    n_steps, order = len(X) // batch, np.random.default_rng(0).permutation(len(X))
    rows = (torch.from_numpy(X[order[at : at + batch]]) for at in range(0, len(X), batch))
    pace = {"lr": rate, "lr_end": 0.0, "lr_warm_up_steps": n_steps // 20, "lr_decay_steps": n_steps // 4}
    settings = SAETrainerConfig(n_steps * batch, batch, dead_feature_window=_DEAD_TOKENS // batch, **pace)
    with tempfile.TemporaryDirectory() as folder:
        SAETrainer(settings, kind(config), rows).fit().save_inference_model(folder)
        return fc.load(folder)


def _learners(X: np.ndarray, learned: dict[str, fc.Model]) -> dict[str, Callable[[], fc.Model]]:
    once: dict[str, Any] = {"max_epochs": 1, "validation_fraction": 0.01, "random_state": 0, "n_jobs": 1}
    sizes = {"d_in": X.shape[1], "d_sae": _ATOMS, "k": _NONZEROS}

    def autoencoder(penalty: Any, starts: bool = False, **more: Any) -> fc.Model:
        init = learned["dictionary, OMP"] if starts else None
        return fc.SparseAutoencoder(_ATOMS, penalty=penalty, k=_NONZEROS, init=init, **once, **more).fit(X).to_model()

    return {
        "dictionary, OMP": lambda: fc.DictionaryLearning(_ATOMS, coder=fc.OMP(_NONZEROS), **once).fit(X).to_model(),
        "its atoms, frozen, with a top-k encoder": partial(autoencoder, "topk", True, freeze_atoms=True),
        "BatchTopK, started from its atoms": partial(autoencoder, "batchtopk", True),
        "top-k": partial(autoencoder, "topk"),
        "BatchTopK": partial(autoencoder, "batchtopk"),
        "JumpReLU": partial(autoencoder, "jumprelu"),
        "BatchTopK, nested at 384 and 1,536": partial(autoencoder, "batchtopk", nested=(384, 1_536)),
        "SAELens's top-k": partial(by_saelens, TopKTrainingSAE, TopKTrainingSAEConfig(**sizes), X),
        "SAELens's BatchTopK": partial(by_saelens, BatchTopKTrainingSAE, BatchTopKTrainingSAEConfig(**sizes), X),
    }


def main(folder: Path | None) -> bool:
    training, held_out = _tokenized(folder)
    X, test = _activations(training, held_out)
    mean = X.mean(axis=0, dtype=np.float64).astype(np.float32)
    scale = float(np.sqrt(np.square(X - mean).mean(dtype=np.float64)))
    X, test, centre = (X - mean) / scale, (test - mean) / scale, torch.from_numpy(mean)
    spliced = list(_up_to(_SPLICED_TOKENS, held_out))
    loss = partial(loss_with, language_model=AutoModelForCausalLM.from_pretrained(NAME), batches=spliced)
    intact, zeroed = loss(lambda hidden: hidden), loss(torch.zeros_like)
    print(f"{len(X):,} tokens, and {len(test):,} held out. The loss is {intact:.3f}, and {zeroed:.3f} with zeros.")

    row = table("Spliced", "Model", "Variance explained", "Loss recovered", "Non-zeros", "Dead atoms", "CPU seconds")
    learned, scores = dict[str, fc.Model](), {}
    for name, learn in _learners(X, learned).items():
        began = time.process_time()
        model = learned[name] = learn()
        seconds, codes, module = time.process_time() - began, model.encode(test, n_jobs=1), model.to_torch()
        explained = 1 - np.square(model.decode(codes) - test).mean(dtype=np.float64) / test.var(axis=0).mean()
        recovered = (zeroed - loss(lambda hidden, f=module: f((hidden - centre) / scale) * scale + centre)) / (
            zeroed - intact
        )
        dead, scores[name] = _ATOMS - len(np.unique(codes.indices)), np.array([explained, recovered])
        row(name, f"{explained:.1%}", f"{recovered:.1%}", f"{codes.nnz / len(test):.1f}", f"{dead:,}", f"{seconds:.0f}")
    return all((scores[name] >= scores[f"SAELens's {name}"]).all() for name in ("top-k", "BatchTopK"))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        sys.exit(0 if main(Path(sys.argv[1]) if sys.argv[1:] else None) else "A check failed.")
