"""Use a model with nothing but NumPy and safetensors.

python examples/read_model.py MODEL.safetensors ROWS.npy CODES.npy
"""

import json
import sys
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file


def encode(path: str, rows: np.ndarray) -> np.ndarray:
    tensors = load_file(path)
    with safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()["featcore"])
    rows = preprocess(rows.astype(np.float64), tensors, about.get("contrast"))
    coder, atoms = about["coder"], tensors["atoms"]
    if coder["method"] == "network":
        for number, layer in enumerate(coder["encoder"]):
            values = rows @ tensors[f"encoder.{number}.weight"] + tensors[f"encoder.{number}.bias"]
            rows = activate(values, tensors.get(f"encoder.{number}.threshold"), **layer)
        return rows
    if coder["method"] == "soft_threshold":
        return np.sign(found := rows @ atoms.T) * np.maximum(np.abs(found) - coder["alpha"], 0)
    sys.exit(f"Its coder searches: give the preprocessed rows and the {len(atoms)} atoms to a solver for {coder}.")


def preprocess(rows: np.ndarray, tensors: dict[str, np.ndarray], contrast: dict[str, Any] | None) -> np.ndarray:
    if contrast and contrast["remove_mean"]:
        by_channel = rows.reshape(len(rows), -1, contrast.get("channels", 1))
        rows = (by_channel - by_channel.mean(axis=1, keepdims=True)).reshape(rows.shape)
    if contrast and contrast["epsilon"] is not None:
        spread = np.sqrt(np.square(rows).mean(axis=1, keepdims=True) + contrast["epsilon"]) + contrast.get("offset", 0)
        rows = rows / np.where(spread > 0, spread, 1)
    return np.dot(rows - tensors["mean"], tensors["whiten"]) if "mean" in tensors else rows


def activate(values: np.ndarray, threshold: np.ndarray | None, activation: str, k: int | None) -> np.ndarray:
    scores = np.abs(values) if activation == "signed" else values
    kept = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1) < k if k else True
    if threshold is not None:
        kept = kept & (scores > threshold)
    if activation == "sigmoid":
        return kept * (1 + np.tanh(values / 2)) / 2
    return kept * (np.maximum(values, 0) if activation == "relu" else values)


if __name__ == "__main__":
    np.save(sys.argv[3], encode(sys.argv[1], np.load(sys.argv[2])))
